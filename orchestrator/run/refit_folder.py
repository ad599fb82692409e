"""Where a refit writes its model. Until that is whole, its checkpoints lie there too."""

from collections.abc import Iterator
from contextlib import contextmanager

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.training.refitting import Refitting
from orchestrator.run.folder import RunFolder
from orchestrator.run.lease import Lease

_REMEDY = "Name a new folder with -o."


class RefitFolder:
    def __init__(self, root: Location) -> None:
        self.root, self.work = root, root / "refitting"
        self._mark, self._leases = self.work / "refit-id", self.work / "leases"

    @property
    def is_begun(self) -> bool:
        return self._mark.exists()

    def require_free(self, run: RunFolder) -> None:
        if self.root.is_file():
            raise InputError(f"{self.root} is a file. {_REMEDY}")
        if self.root == run.best:
            raise InputError(f"{self.root} is for the run's own winner. {_REMEDY}")
        if not self.is_begun and (self._others() or {*self.work.children()} - {self._leases}):
            raise InputError(f"{self.root} holds other files. {_REMEDY}")

    @contextmanager
    def held(self, refit_id: str, refitting: Refitting) -> Iterator[None]:
        """The checkpoints are deleted once the block has ended without an error."""
        with Lease(self._leases):
            if self.is_begun and self._mark.read_bytes() != refit_id.encode():
                raise InputError(
                    f"{self.root} holds an unfinished refit of another trial or of other rows. "
                    f"Delete it, or continue it with its own command. {_REMEDY}"
                )
            if self._others() and not refitting.weights_file.exists():  # else a part of the model
                raise InputError(f"{self.root} holds other files. {_REMEDY}")
            self._mark.write_bytes(refit_id.encode())
            yield
            self.root.discard_partial_files()
            refitting.delete()
            self._mark.delete()
        for folder in (self._leases, self.work):
            folder.delete_if_empty()

    def _others(self) -> list[Location]:
        return [child for child in self.root.children() if child != self.work]
