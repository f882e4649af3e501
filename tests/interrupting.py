"""A Ctrl-C at a known point of a resumable pass."""

from asrdata.runtime.checkpoint import Workspace


def interrupt_after_first_task(monkeypatch):
    save = Workspace.save

    def save_and_stop(workspace, progress):
        save(workspace, progress)
        raise KeyboardInterrupt

    monkeypatch.setattr(Workspace, "save", save_and_stop)
