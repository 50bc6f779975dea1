"""The embedded store: what an earlier version left, and backups."""

import gzip
import json
import shutil
from pathlib import Path

from fleet import Fleet
from processes import ROOT, Launcher, eventually, report, run

# As version 0.1.0 left it at a `kill -9`, with what its `incidents show --json` said.
RELEASED = ROOT / "tests" / "references" / "store-0.1.0"


def released_store(data: Path) -> Path:
    (data / "coordinator").mkdir(parents=True)
    store = gzip.decompress((RELEASED / "store.redb.gz").read_bytes())
    (data / "coordinator" / "store.redb").write_bytes(store)
    return data


def assert_has_what_was_released(fleet: Fleet) -> None:
    for incident in json.loads((RELEASED / "incidents.json").read_text()):
        assert incident.items() <= fleet.get(f"incidents/{incident['id']}").items()
    assert {it["name"]: it["hold"] for it in fleet.get("nodes")} == {
        "c": "drain",
        "d": "quarantine",
    }
    assert fleet.ask([20]).status == 503, "the model is still known"


def test_the_released_versions_store_opens_whole_and_can_be_changed(lazaret: Launcher) -> None:
    released_store(lazaret.folder / "data")
    fleet = Fleet(lazaret, "")
    assert_has_what_was_released(fleet)
    fleet.command("nodes", "forget", "a")
    assert not any(
        fleet.get(f"incidents/{it['id']}")["off_for_class"] for it in fleet.get("incidents")
    )
    fleet.start_node("c")
    eventually(lambda: fleet.node("c")["state"] == "drained")


def test_a_backup_restores_a_store_that_was_lost(lazaret: Launcher) -> None:
    data, backup = released_store(lazaret.folder / "data"), lazaret.folder / "backup.json"
    fleet = Fleet(lazaret, "")
    assert "another coordinator is using" in run("store", "export", "--data-dir", str(data)).stderr
    records = fleet.command("store", "export", str(backup))["records"]
    assert fleet.command("store")["records"] == records
    fleet.kill_everything()
    assert run("store", "export", "--data-dir", str(data)).stdout == backup.read_text()

    shutil.rmtree(data)
    assert (
        "there is no store" in run("store", "export", str(backup), "--data-dir", str(data)).stderr
    )
    cut = lazaret.folder / "cut.json"
    cut.write_text(backup.read_text()[:-100])
    assert "nothing was changed" in run("store", "import", str(cut), "--data-dir", str(data)).stderr
    assert not data.exists()
    assert report("store", "import", str(backup), "--data-dir", str(data)) == {"records": records}
    fleet.start_coordinator()
    assert_has_what_was_released(fleet)
