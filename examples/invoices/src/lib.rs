//! Invoices for many tenants. They are kept in memory, which stands in for a database.

use std::{collections::HashMap, sync::Mutex};

use chrono::NaiveDate;
use mcplane::{File, FromRequest, ServerBuilder, prelude::*};
use rust_decimal::Decimal;
use url::Url;
use uuid::Uuid;

const PAGE_SIZE: usize = 50;

/// Whose books a request is about: the caller's company, or else the caller's own.
#[derive(PartialEq, Eq, Hash)]
enum Tenant {
    Company {
        issuer: Option<String>,
        name: String,
    },
    Person(String),
    /// Whoever has started the process, on stdio.
    Local,
}

impl FromRequest for Tenant {
    async fn from_request(ctx: &Context) -> Result<Self> {
        let Some(caller) = ctx.caller() else { return Ok(Self::Local) };
        Ok(match caller.tenant() {
            Some(name) => {
                Self::Company { issuer: caller.issuer().map(Into::into), name: name.into() }
            }
            None => Self::Person(caller.principal().into()),
        })
    }
}

#[derive(Clone, Serialize, JsonSchema)]
struct Invoice {
    number: usize,
    customer: Uuid,
    amount: Decimal,
    due: NaiveDate,
    pay_at: Option<Url>,
    #[serde(skip)]
    receipt: Option<File>,
}

#[derive(Default)]
struct Books(Mutex<HashMap<Tenant, Vec<Invoice>>>);

impl Books {
    fn of<T>(&self, tenant: Tenant, work: impl FnOnce(&mut Vec<Invoice>) -> T) -> T {
        work(self.0.lock().unwrap().entry(tenant).or_default())
    }

    fn invoice<T>(
        &self,
        tenant: Tenant,
        number: usize,
        work: impl FnOnce(&mut Invoice) -> T,
    ) -> Result<T> {
        let found = self.of(tenant, |all| all.iter_mut().find(|it| it.number == number).map(work));
        found.ok_or_else(|| Error::not_found(format!("There is no invoice {number}.")))
    }
}

/// Write an invoice, and give its number.
#[tool(destructive = false)]
async fn write_invoice(
    #[from_request] tenant: Tenant,
    books: &Books,
    customer: Uuid,
    /// In euros.
    #[schemars(range(min = 0))]
    amount: Decimal,
    due: NaiveDate,
    /// Where the customer can pay.
    pay_at: Option<Url>,
) -> usize {
    books.of(tenant, |all| {
        let number = all.len() + 1;
        all.push(Invoice { number, customer, amount, due, pay_at, receipt: None });
        number
    })
}

#[derive(Serialize, JsonSchema)]
struct InvoicePage {
    invoices: Vec<Invoice>,
    /// If there are more, call again with this as `after`.
    next: Option<usize>,
}

/// List the invoices, a page at a time.
#[tool(read_only)]
async fn list_invoices(
    #[from_request] tenant: Tenant,
    books: &Books,
    /// The `next` of the page before.
    after: Option<usize>,
) -> Json<InvoicePage> {
    books.of(tenant, |all| {
        let mut later = all.iter().filter(|invoice| Some(invoice.number) > after);
        let invoices: Vec<_> = later.by_ref().take(PAGE_SIZE).cloned().collect();
        let next = later.next().and(invoices.last()).map(|last| last.number);
        Json(InvoicePage { invoices, next })
    })
}

/// List the numbers of the invoices.
#[tool(read_only)]
#[deprecated = "use `list_invoices`."]
async fn invoice_numbers(#[from_request] tenant: Tenant, books: &Books) -> Json<Vec<usize>> {
    Json(books.of(tenant, |all| all.iter().map(|invoice| invoice.number).collect()))
}

/// Keep a receipt with an invoice, in place of any that it has.
#[tool(idempotent)]
async fn attach_receipt(
    #[from_request] tenant: Tenant,
    books: &Books,
    number: usize,
    receipt: File,
) -> Result<()> {
    books.invoice(tenant, number, |invoice| invoice.receipt = Some(receipt))
}

/// Get the receipt of an invoice.
#[tool(read_only)]
async fn get_receipt(#[from_request] tenant: Tenant, books: &Books, number: usize) -> Result<File> {
    Ok(books
        .invoice(tenant, number, |invoice| invoice.receipt.clone())?
        .ok_or("It has no receipt.")?)
}

/// The server, with empty books.
pub fn server() -> ServerBuilder {
    Server::builder("invoices", "1.0.0").state(Books::default()).mount(routes![
        write_invoice,
        list_invoices,
        invoice_numbers,
        attach_receipt,
        get_receipt
    ])
}
