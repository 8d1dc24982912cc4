-- Format 1 of the shop's database, with sample data.

CREATE TABLE orders (
    id TEXT PRIMARY KEY,
    customer TEXT NOT NULL,
    total_cents INTEGER NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('paid', 'shipped', 'cancelled'))
);

CREATE TABLE refunds (
    number INTEGER PRIMARY KEY,
    order_id TEXT NOT NULL UNIQUE REFERENCES orders (id),
    amount_cents INTEGER NOT NULL,
    reason TEXT NOT NULL,
    idempotency_key TEXT NOT NULL UNIQUE
);

CREATE TABLE incidents (
    id TEXT PRIMARY KEY,
    log TEXT NOT NULL
);

CREATE TABLE errors (
    id INTEGER PRIMARY KEY,
    at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
    message TEXT NOT NULL
);

INSERT INTO orders VALUES
    ('ORD-20251124-001', 'CUST-0017', 12900, 'paid'),
    ('ORD-20251124-002', 'CUST-0042', 4550, 'paid'),
    ('ORD-20251124-003', 'CUST-0017', 89900, 'shipped');

INSERT INTO incidents VALUES
    ('INC-9942', '2025-11-24T09:14:07Z ERROR checkout: POST /orders failed with 503
PoolTimeout: database connection pool exhausted (5 of 5 in use, 15 waiting, gave up after 100 ms)
    at shop::pool::acquire (pool.rs:88)
    at shop::orders::create (orders.rs:41)
    at shop::checkout::submit (checkout.rs:203)
2025-11-24T09:14:09Z WARN  checkout: 75% of requests failed in the last minute'),
    ('INC-9917', '2025-11-21T02:30:00Z WARN  mailer: the certificate of the mail relay expires in 14 days');

PRAGMA user_version = 1;
