use mcplane::{
    Caller, Era, Request,
    middleware::Next,
    serde_json::{Value, json},
    testing,
};

#[tokio::test]
async fn each_tenant_pages_through_its_own_invoices() {
    // The name of a client stands in for its login.
    let log_in = async |mut request: Request, next: Next| {
        let company = request.client_info().unwrap().name.clone();
        request.insert(Caller::new("42").with_tenant(company));
        next.run(request).await
    };
    let server = invoices::server().middleware(log_in).build().unwrap();
    let connect = async |company| {
        let (near, far) = mcplane::transport::Memory::pair();
        tokio::spawn(server.serve(far));
        mcplane::client::Client::builder(company, "1").connect(near).await.unwrap()
    };
    let (north, south) = (connect("north").await, connect("south").await);
    let invoice = json!({ "customer": "3f2b8c1e-7a4d-4e9b-9c55-0d6e2a1b7f30", "amount": "19.90", "due": "2027-01-31" });
    for _ in 0..51 {
        north.call::<usize>("write_invoice", &invoice).await.unwrap();
    }

    let first: Value = north.call("list_invoices", ()).await.unwrap();
    let last: Value = north.call("list_invoices", json!({ "after": first["next"] })).await.unwrap();
    assert_eq!((&last["invoices"][0]["number"], &last["next"]), (&json!(51), &Value::Null));
    assert_eq!(last["invoices"][0]["amount"], "19.90");
    assert_eq!(south.call::<Value>("list_invoices", ()).await.unwrap()["invoices"], json!([]));
}

#[tokio::test]
async fn no_host_would_refuse_its_schemas() {
    let (client, _) = testing::connect(&invoices::server().build().unwrap(), Era::Modern).await;
    let mut findings = mcplane_host::problems(&client).await.unwrap();
    findings.retain(|it| it.code.severity() > mcplane_host::Severity::Note);
    assert!(findings.is_empty(), "{findings:?}");
}
