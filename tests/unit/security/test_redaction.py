"""What answers about the whole cluster say of a namespace that the caller may not read."""

from types import SimpleNamespace

from trimtab_server.api.redaction import redacted
from trimtab_shared.model.advice import MoveInfo


def test_a_hidden_move_names_neither_its_job_nor_its_dependents():
    move = MoveInfo(
        namespace="payroll",
        job_id="payroll-db",
        name="payroll-db.main[0]",
        alloc_id="1",
        source="a",
        destination="b",
        reason="room",
        detail="making room for payroll-report.main",
        restarts=("payroll-web.main (6)",),
    )
    assert "payroll" not in repr(redacted(SimpleNamespace(may=lambda *_: False), (move,)))
    assert redacted(SimpleNamespace(may=lambda *_: True), (move,)) == (move,)
