"""The console's Team screen, on a real PostgreSQL."""

from playwright.sync_api import expect

from harness import script
from harness.browser import Console, button, link, rows


def test_a_teams_machines_and_jobs_are_shown_answered_and_canceled(crew, browser):
    desk, runner = crew.admin, crew.add("runner")
    runner.start_worker("--label", "eu")
    done = desk.result("say hi")["job_id"]
    stuck = desk.submit("say never", "--label", "gpu")
    asking = desk.submit(script(("write", {"path": "note", "content": "hello\n"}), "results"))
    desk.await_job(asking, "waiting")

    with Console(desk, browser) as console:
        page = console.open("/approvals")
        link(page, "Jobs of the team that wait for an answer: 1").click()
        machine = rows(page, "Machines").filter(has_text=runner.name)
        expect(machine).to_contain_text("up1 of 4eu")
        jobs = rows(page, "Jobs")
        expect(jobs).to_contain_text([asking, stuck, done])
        expect(page.get_by_role("alert")).to_contain_text("No worker can take 1 queued job")

        expect(page.get_by_role("article").locator(".added .code")).to_have_text("hello")
        page.get_by_label("Reason").fill("not there")
        button(page, "Deny").click()
        assert "said: not there" in desk.results(asking)[0]["text"]

        link(page, "queued 1").click()
        expect(jobs).to_have_count(1)
        button(page, f"Cancel {stuck}").click()
        button(page, "Cancel job").click()
        expect(page.get_by_text("No queued jobs")).to_be_visible()
        assert desk.job(stuck)["state"] == "canceled"


def test_it_says_so_when_there_is_no_team_or_its_database_is_away(house, browser):
    with Console(house, browser) as console:
        page = console.open("/team")
        expect(page.get_by_role("alert")).to_contain_text("This machine is in no team")
        expect(link(page, "Team")).to_have_count(0)
    nowhere = house.nowhere.removeprefix("http://")
    house.configure(f'[team]\ndatabase_url = "postgresql://turnhouse@{nowhere}/team"')
    with Console(house, browser) as console:
        page = console.open("/team")
        expect(page.get_by_role("alert")).to_contain_text(nowhere)
