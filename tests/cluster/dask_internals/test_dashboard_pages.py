"""The tests of `dashboard_pages` and `dashboard_server`."""

import json
import urllib.request

from support.small_clusters import threaded_cluster

from joinshuffle.cluster.dask_internals.dashboard_pages import add_page
from joinshuffle.cluster.dask_internals.dashboard_server import dashboard_prefix, has_page


def test_an_added_page_is_served_linked_and_listed():
    documents = []
    with threaded_cluster() as client:
        scheduler, root = client.cluster.scheduler, client.dashboard_link.removesuffix("status")

        def get(path):
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(root + path) as page:
                return page.read().decode()

        async def add():
            add_page(scheduler, "", "extra", documents.append)

        assert dashboard_prefix(scheduler) == ""
        assert has_page(scheduler, "status") and not has_page(scheduler, "extra")
        client.sync(add)
        assert has_page(scheduler, "extra")
        assert 'href="workers"' in get("extra")
        assert 'href="workers"' not in get("individual-extra")
        assert [document.title for document in documents] == ["Dask: Extra"] * 2
        assert 'href="extra"' in get("workers")
        panels = json.loads(get("individual-plots.json"))
        assert panels["Individual Extra"] == "/individual-extra" and len(panels) > 1
