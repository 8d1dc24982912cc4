//! Keeps the images and documents of a whole conversation within a provider's limits.

use std::collections::VecDeque;

use base64::{Engine, engine::general_purpose::STANDARD};
use mcplane_core::types::Content;

use super::{
    Message,
    content::{Part, blocks_mut, file_in},
    rules::Provider,
};

/// How much Base64 is decoded first. Nearly every image gives its size within it.
const HEAD: usize = 16 << 10;

/// The longer side of an image that the provider takes, or why it does not take it.
fn longer_side(provider: &Provider, kind: &str, data: &str) -> Result<usize, String> {
    let read = |data: &str| {
        let bytes = STANDARD.decode(data).ok()?;
        Some((imagesize::blob_size(&bytes).ok()?, bytes))
    };
    let (size, head) = read(&data[..data.len().min(HEAD)])
        .or_else(|| read(data))
        .filter(|(size, _)| size.width > 0 && size.height > 0)
        .ok_or("it is damaged")?;
    let is_animated = || head.windows(11).any(|it| it == b"NETSCAPE2.0");
    if kind == "image/gif"
        && (!provider.takes_gifs || (!provider.takes_animations && is_animated()))
    {
        return Err("the model does not take this kind of GIF".into());
    }
    let (width, height, most) = (size.width, size.height, provider.longest_side);
    match width.max(height) {
        side if side <= most => Ok(side),
        _ => Err(format!("it has {width} × {height} pixels, and a side may have {most} at most")),
    }
}

/// A file that is still in the request.
struct Kept<'a> {
    block: &'a mut Content,
    message: usize,
    bytes: usize,
    /// Whether it is too large for a request with many images.
    is_large: bool,
}

/// Replaces each file that the provider would refuse with a note, and gives the reasons.
///
/// When there are too many, the older half goes at once. The start of the conversation then stays
/// the same for many turns, which keeps the provider's cache and the model's reasoning valid.
pub(super) fn fit(provider: &Provider, messages: &mut [Message]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut leave_out = |block: &mut Content, cause: &str| {
        let note = format!("a file is left out, because {cause}");
        *block = Content::text(format!("[{note}]"));
        if warnings.last() != Some(&note) {
            warnings.push(note);
        }
    };
    // A quarter of the request is for its text.
    let (room, (many, longest)) =
        (provider.request_bytes / 4 * 3, provider.longest_side_among_many);
    let (mut kept, mut total, mut large) = (VecDeque::<Kept<'_>>::new(), 0, 0);
    for (at, message) in messages.iter_mut().enumerate() {
        for block in blocks_mut(message) {
            let (bytes, side) = match file_in(block) {
                Some(Part::Image(kind, data)) => (data.len(), longer_side(provider, kind, data)),
                Some(Part::Pdf(data)) => (data.len(), Ok(0)),
                _ => continue,
            };
            let is_large = match side {
                Ok(side) => side > longest,
                Err(cause) => {
                    leave_out(block, &cause);
                    continue;
                }
            };
            kept.push_back(Kept { block, message: at, bytes, is_large });
            (total, large) = (total + bytes, large + usize::from(is_large));
            let is_over = |count, total, large| {
                count > provider.most_files || total > room || (count > many && large > 0)
            };
            if !is_over(kept.len(), total, large) {
                continue;
            }
            let half = kept.len() / 2;
            while is_over(kept.len(), total, large) || (kept.len() > half && kept[0].message < at) {
                let Some(oldest) = kept.pop_front() else { break };
                (total, large) = (total - oldest.bytes, large - usize::from(oldest.is_large));
                leave_out(oldest.block, "the conversation has more files than the model takes");
            }
        }
    }
    warnings
}
