from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from narrows_server.principals.roles import Role
from narrows_server.runs.actions import workers
from tests.console.pages.reading import Page
from tests.console.pages.scenes import address, every_page
from tests.support.payments import refund_job


def poll(client, path, version):
    return client.get(path, headers={"HX-Request": "true", "Narrows-Version": version})


def test_a_poll_that_finds_no_change_renders_nothing_and_makes_few_queries(world):
    client = world.browser(world.account("both", Role.OPERATOR, Role.OWNER))
    for name, path in every_page(world).items():
        version = client.get(path)["Narrows-Version"]
        with CaptureQueriesContext(connection) as made:
            response = poll(client, path, version)
        assert (response.status_code, response.content, response.templates) == (204, b"", []), name
        assert len(made) <= 21, name


@pytest.mark.parametrize("change", ["vote", "deadline"])
def test_a_poll_sees_a_vote_and_a_deadline_that_no_worker_has_noticed(world, psp, change):
    request, client = world.pending(world.start(refund_job(psp))), world.browser(world.auditor)
    paths = [address(request), address(request.run), "/?show=others"]
    versions = {path: client.get(path)["Narrows-Version"] for path in paths}
    if change == "vote":
        world.vote(request)
    else:
        world.skip(request.proposal.decide_within)
    assert [poll(client, path, version).status_code for path, version in versions.items()] == [200] * 3


def test_htmx_is_sent_to_a_whole_login_page(world):
    assert poll(Client(), "/runs/?job=a", "old")["HX-Redirect"] == "/accounts/login/?next=/runs/%3Fjob%3Da"


def test_banners_say_when_nothing_can_run(world, psp):
    world.deploy(refund_job(psp))
    client, minute = world.browser(world.operator), timedelta(minutes=1)
    assert "No worker is alive" in Page(client.get("/"))
    workers.announce("reader", set(), writes=False, invariants="", alive_for=minute)
    assert "Writes are off" in Page(client.get("/"))
    workers.announce("writer", set(), writes=True, invariants="", alive_for=minute)
    assert not Page(client.get("/")).find("p", **{"class": "banner amber"})
    world.skip(minute)
    assert "No worker is alive" in Page(client.get("/"))


@pytest.mark.parametrize(("cookie", "zone"), [("Asia/Tokyo",) * 2, ("../junk", "UTC"), ("Asia", "UTC"), ("", "UTC")])
def test_times_are_relative_and_in_the_viewers_zone(world, psp, cookie, zone):
    request, client = world.pending(world.start(refund_job(psp))), world.browser(world.operator)
    client.cookies["narrows_zone"] = cookie
    page = Page(client.get(address(request)))
    assert "Expires in 23 h" in page
    assert f"{request.decide_by.astimezone(ZoneInfo(zone)):%H:%M %Z}" in page


def test_no_page_has_anything_inline_or_may_be_cached_or_framed(world):
    client = world.browser(world.operator)
    for path in every_page(world).values():
        response = client.get(path)
        policy, page = response["Content-Security-Policy"], Page(response)
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert "no-store" in response["Cache-Control"]
        assert all(script["src"].startswith("/static/") for script in page.find("script"))
        assert not page.find("style")
        assert not [name for _, found in page.tags for name in found if name.startswith(("on", "hx-on", "style"))]
