//! The head of an HTTP request, which a paused handler keeps in little space.
//!
//! A head shares the buffer of 8 KiB that it was read into, which is more than all else that a paused
//! handler holds. So it is packed into text at a pause, unless some code has borrowed it.

use std::sync::{Arc, Mutex, OnceLock};

use http::{Extensions, HeaderName, HeaderValue, Method, Version, request::Parts};
use mcplane_runtime::task::lock;

/// What a borrowed head is taken to hold besides its headers.
const BUFFER_BYTES: usize = 8192;

pub(crate) struct Head {
    /// They are apart from the rest, so that looking for the caller does not borrow that.
    extensions: Extensions,
    /// Absent once it has been lent.
    own: Mutex<Option<Own>>,
    lent: OnceLock<Arc<Parts>>,
}

enum Own {
    Whole(Arc<Parts>),
    Packed(Packed),
}

struct Packed {
    method: Method,
    version: Version,
    /// A line with the URI, and one for each header: `name:value`, or `name=value` if it is sensitive.
    text: Box<[u8]>,
}

impl Packed {
    fn new(parts: &Parts) -> Self {
        let mut text = parts.uri.to_string().into_bytes();
        for (name, value) in &parts.headers {
            text.push(b'\n');
            text.extend(name.as_str().bytes());
            text.push(if value.is_sensitive() { b'=' } else { b':' });
            text.extend(value.as_bytes());
        }
        Self { method: parts.method.clone(), version: parts.version, text: text.into() }
    }

    fn unpack(&self) -> Parts {
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.method = self.method.clone();
        parts.version = self.version;
        let mut lines = self.text.split(|byte| *byte == b'\n');
        parts.uri = lines.next().and_then(|uri| uri.try_into().ok()).unwrap_or_default();
        parts.headers.extend(lines.filter_map(unpack_header));
        parts
    }
}

fn unpack_header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let separator = line.iter().position(|byte| b":=".contains(byte))?;
    let name = HeaderName::from_bytes(&line[..separator]).ok()?;
    let mut value = HeaderValue::from_bytes(&line[separator + 1..]).ok()?;
    value.set_sensitive(line[separator] == b'=');
    Some((name, value))
}

impl Head {
    pub fn new(mut parts: Arc<Parts>) -> Arc<Self> {
        let Some(sole) = Arc::get_mut(&mut parts) else {
            // The messages of a legacy POST share its head.
            let (extensions, own) = Default::default();
            return Arc::new(Self { extensions, own, lent: parts.into() });
        };
        let extensions = std::mem::take(&mut sole.extensions);
        let own = Mutex::new(Some(Own::Whole(parts)));
        Arc::new(Self { extensions, own, lent: OnceLock::new() })
    }

    pub fn extensions(&self) -> &Extensions {
        self.lent.get().map_or(&self.extensions, |parts| &parts.extensions)
    }

    /// Lends the head for as long as the request lasts.
    pub fn parts(&self) -> &Parts {
        self.lent.get_or_init(|| {
            let mut parts = match lock(&self.own).take() {
                Some(Own::Whole(parts)) => parts,
                Some(Own::Packed(packed)) => Arc::new(packed.unpack()),
                None => unreachable!("a head is lent only once"),
            };
            Arc::make_mut(&mut parts).extensions = self.extensions.clone();
            parts
        })
    }

    /// The first value of a header, which does not borrow the head.
    pub fn header(&self, name: &HeaderName) -> Option<HeaderValue> {
        if let Some(Own::Whole(parts)) = &*lock(&self.own) {
            return parts.headers.get(name).cloned();
        }
        self.parts().headers.get(name).cloned()
    }

    /// Makes the head as small as it can be, and says how many bytes it then holds.
    pub fn pack(&self) -> usize {
        let mut own = lock(&self.own);
        if let Some(Own::Whole(parts)) = &*own {
            *own = Some(Own::Packed(Packed::new(parts)));
        }
        if let Some(Own::Packed(packed)) = &*own {
            return packed.text.len();
        }
        drop(own);
        BUFFER_BYTES + Packed::new(self.parts()).text.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_head_is_lent_as_it_came() {
        let mut secret = HeaderValue::from_static("Bearer a=b:c");
        secret.set_sensitive(true);
        let request = http::Request::post("https://example.com/mcp?team=a:b")
            .version(Version::HTTP_2)
            .header("x-list", "one")
            .header("authorization", secret)
            .header("x-list", &b"two\t\xff"[..])
            .header("x-empty", "")
            .extension(7u8);
        let (sent, ()) = request.body(()).unwrap().into_parts();

        let head = Head::new(Arc::new(sent.clone()));
        assert!(head.pack() < 200);
        assert_eq!(head.extensions().get(), Some(&7u8));
        // This form shows which values are sensitive.
        assert_eq!(format!("{:?}", head.parts()), format!("{sent:?}"));
        assert_eq!(head.parts().headers, sent.headers);
        assert_eq!(head.parts().extensions.get(), Some(&7u8));
        assert!(head.pack() > BUFFER_BYTES);
    }
}
