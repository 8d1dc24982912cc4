//! One tool and a client, joined in one process, and the tool and its result in each model API's form.

use mcplane::{
    client::Client,
    host::model::{self, Api, Dialect, ToolResult},
    prelude::*,
    serde_json::json,
    transport::Memory,
};

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Weather {
    city: String,
    celsius: f32,
    sky: String,
}

const SAMPLES: [(&str, f32, &str); 3] =
    [("Seoul", 3.5, "clear"), ("Lisbon", 15.0, "cloudy"), ("Nairobi", 24.5, "showers")];

/// Get the weather in a city, from sample data.
#[tool(read_only)]
async fn get_weather(
    /// The city's name in English.
    city: String,
) -> Result<Json<Weather>> {
    match SAMPLES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(&city)) {
        Some(&(city, celsius, sky)) => {
            Ok(Json(Weather { city: city.into(), celsius, sky: sky.into() }))
        }
        None => {
            let known = SAMPLES.map(|(city, ..)| city).join(", ");
            Err(Error::tool(format!("There is no weather for {city}. Try one of: {known}.")))
        }
    }
}

const APIS: [Api; 3] = [Api::Anthropic, Api::OpenAiResponses, Api::OpenAiChat];

fn server() -> mcplane::ServerBuilder {
    Server::builder("weather", "1.0.0").mount(routes![get_weather])
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (client_end, server_end) = Memory::pair();
    tokio::spawn(server().build()?.serve(server_end));
    let client = Client::builder("weather-host", "1.0.0").connect(client_end).await?;

    for tool in client.list_tools().await? {
        println!("MCP:\n{:#}", json!(tool));
        for api in APIS.iter() {
            println!("\n{api:?}:\n{:#}", api.tool(&tool, Dialect::Plain));
        }
        println!("\nGemini's parameters:\n{:#}", json!(Dialect::Gemini.schema(&tool.input_schema)));
    }
    let city = std::env::args().nth(1).unwrap_or_else(|| "Seoul".into());
    let result = client.call_tool("get_weather", json!({ "city": city })).await?;
    println!("\nThe result: {}", result.text());
    let results = [model::Message::Results(vec![ToolResult::new("call_1", result)])];
    for api in APIS.iter() {
        println!("\n{api:?}:\n{:#}", api.messages(&results)[0]);
    }
    Ok(())
}

#[tokio::test]
async fn a_known_city_has_weather_and_another_gets_advice() {
    mcplane::testing::both_eras(server, async |client, _| {
        let weather: Weather =
            client.call("get_weather", json!({ "city": "seoul" })).await.unwrap();
        assert_eq!(weather, Weather { city: "Seoul".into(), celsius: 3.5, sky: "clear".into() });

        let unknown = client.call_tool("get_weather", json!({ "city": "Oslo" })).await.unwrap();
        assert!(unknown.failed() && unknown.text().contains("Lisbon"));
    })
    .await;
}
