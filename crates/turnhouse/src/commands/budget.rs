//! `turnhouse budget`.

use turnhouse_home::Home;
use turnhouse_protocol::api::{Amounts, BudgetInfo, BudgetList};

use crate::{connect, failure::Failure, ui::terminal};

pub(crate) async fn run(home: &Home, json: bool) -> Result<(), Failure> {
    let listed = connect::client(home).await?.call(&BudgetList::default()).await?;
    if json {
        return Ok(terminal::json(&listed)?);
    }
    if listed.budgets.is_empty() {
        let config = home.config_file();
        return Ok(terminal::line(format!(
            "there are no budgets; add [[budgets]] to {}",
            config.display()
        ))?);
    }
    let heading = ["FOR", "PER", "OF", "LIMIT", "USED", "LEFT", "FROM"];
    terminal::table(heading, listed.budgets.iter().flat_map(rows))?;
    for budget in listed.budgets.iter().filter(|budget| budget.warning) {
        terminal::note(format!("warning: 80% or more of the budget at {} is used", place(budget)));
    }
    Ok(())
}

/// One for each of its limits.
fn rows(budget: &BudgetInfo) -> Vec<[String; 7]> {
    let covered = [
        budget.team.then(|| "the team".into()),
        budget.model.clone(),
        budget.project.as_ref().map(|folder| folder.display().to_string()),
        budget.key.as_ref().map(|name| format!("key {name}")),
    ];
    let covered = covered.into_iter().flatten().reduce(|all, more| format!("{all}, {more}"));
    let row = |unit: &str, of: fn(Amounts) -> Option<String>| {
        Some([
            covered.clone().unwrap_or("all calls".into()),
            budget.per.to_string(),
            unit.into(),
            of(budget.limit)?,
            of(budget.used)?,
            of(budget.left)?,
            place(budget),
        ])
    };
    let rows = [
        row("calls", |it| Some(it.calls?.to_string())),
        row("tokens", |it| Some(it.tokens?.to_string())),
        row("cost", |it| Some(format!("{:.4}", it.cost?))),
    ];
    rows.into_iter().flatten().collect()
}

fn place(budget: &BudgetInfo) -> String {
    format!("{}:{}", budget.file.display(), budget.line)
}
