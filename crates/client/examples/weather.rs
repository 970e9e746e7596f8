use turnhouse_client::{Agent, Client, Tool};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Place {
    city: String,
}

async fn weather(place: Place) -> Result<String, std::convert::Infallible> {
    Ok(format!("It is sunny in {}.", place.city))
}

#[tokio::main]
async fn main() -> Result<(), turnhouse_client::Error> {
    let tool = Tool::new("weather", "Gives the weather in a city.", weather).read_only();
    let session = Agent::new(Client::start().await?).tool(tool).session(Default::default()).await?;
    println!("{}", session.run("Do I need an umbrella in Lima?").await?.text);
    Ok(())
}
