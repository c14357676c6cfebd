"""The pages behind a proxy that adds a path prefix, of which the service knows nothing."""

from playwright.sync_api import expect


def test_try_it_out_posts_under_the_prefix(page, server):
    def strip_prefix(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("/maths/", "/", 1)))

    page.route(f"{server}/maths/**", strip_prefix)
    page.goto(f"{server}/maths/docs")
    page.locator(".opblock-summary-path >> text=/derivative").click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_request(lambda request: request.method == "POST") as posted:
        page.get_by_role("button", name="Execute").click()
    assert posted.value.url == f"{server}/maths/derivative"
    expect(page.locator(".live-responses-table")).to_contain_text('"derivative": 10')
