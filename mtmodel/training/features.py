"""A frozen encoder's pooled vectors: computed once, and shared by trials through files."""

import hashlib
import random
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtmodel.common.errors import DamagedFile
from mtmodel.common.hashing import digest
from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.nn.pairs import pair_type
from mtmodel.nn.pooling import pooling_type
from mtmodel.nn.sequences import Sequences, spans
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tokens import TaskTokens, TokenSplit
from mtmodel.training.checkpoints import load_tensors, save_tensors
from mtmodel.training.encoding import distinct_batches, encode, tokens_in_a_batch
from mtmodel.training.model import MultiTaskModel

MOST_BYTES = 10**9  # for one split, in each worker's memory
_BATCHES_IN_A_FILE = 16
_OWN_FILE = re.compile(r"[0-9a-f]{32}\.safetensors")


@dataclass(frozen=True)
class Features:
    vectors: Tensor
    places: np.ndarray  # in the vectors: [as given or swapped, sequences of a row, outputs]

    def of(self, rows: np.ndarray, swapped: np.ndarray | None = None) -> Tensor:
        """In the order of `TokenSplit.sequences`."""
        places = self.places[0 if swapped is None else swapped.astype(int), :, rows]
        return self.vectors[places.T.ravel()]


@dataclass(frozen=True)
class Store:
    folder: Location  # for the vectors that come from one checkpoint
    weights: tuple[str, ...]  # a hash of the encoder's, if they are no longer the checkpoint's

    @staticmethod
    def of(folder: Location, model: MultiTaskModel) -> "Store":
        if not model.config.pretraining:
            return Store(folder, ())
        content = hashlib.sha256()
        for tensor in model.encoder.state_dict().values():
            content.update(tensor.cpu().numpy().data)
        return Store(folder, (content.hexdigest(),))


def settings_of(config: TrialConfig, task: str) -> tuple[object, ...]:
    """All that decides a sequence's vector, beside the encoder."""
    pooling = config.tasks[task].pooling
    own = (each for each in config.variants.items() if each[0].startswith(f"{pooling}."))
    return config.norm, config.precision, pooling, *own


def size_of(config: TrialConfig, task: str, split: TokenSplit, width: int) -> int | None:
    """In bytes, at most. None if the features cannot be kept."""
    own = config.tasks[task]
    has_two = own.pair is not None and (own.swap_pairs or not pair_type(own.pair).together)
    size = 4 * width * len(split) * (1 + has_two)
    takes_rows = KINDS[own.kind].examples(own.make_loss(config.variants)).takes_whole_rows
    return (
        size if takes_rows and pooling_type(own.pooling).is_fixed and size <= MOST_BYTES else None
    )


def features_of(
    model: MultiTaskModel,
    task: str,
    split: TokenSplit,
    worker: Worker,
    store: Store | None = None,
    both_orders: bool = False,
    rows: np.ndarray | None = None,
) -> Features:
    rows = np.arange(len(split)) if rows is None else rows
    orders = [np.full(len(rows), is_swapped) for is_swapped in (False, True)[: 1 + both_orders]]
    sequences = Sequences.join([model.sequences(task, split, rows, each) for each in orders])
    batches, places = distinct_batches(sequences, tokens_in_a_batch(model))
    if store is None:
        vectors = encode(model, task, batches, worker)
    else:
        vectors = _from_store(store, model, task, batches, worker)
    if sequences.is_read is not None:
        counts = np.concatenate([batch.read_counts for batch in batches])
        tokens = spans((counts.cumsum() - counts)[places], counts[places])
        return Features(vectors, tokens[None, None])
    return Features(vectors, places.reshape(len(orders), -1, len(rows)))


def kept_features(
    model: MultiTaskModel,
    tokens: Mapping[str, TaskTokens],
    examples: Mapping[str, int],
    worker: Worker,
    folder: Location | None,
) -> tuple[dict[str, Features], dict[str, Features]]:
    """The train and the dev rows', on the host, for a frozen phase that draws so many examples."""
    train, dev, store = {}, {}, Store.of(folder, model) if folder else None

    def on_host(task: str, split: TokenSplit, both_orders: bool) -> Features:
        found = features_of(model, task, split, worker, store, both_orders)
        return Features(found.vectors.cpu(), found.places)

    config, width = model.config, model.architecture.hidden_size
    for task, own in config.tasks.items():
        splits = tokens[task]
        is_all_used = own.has_layers and examples[task] >= len(splits.train)
        if is_all_used and size_of(config, task, splits.train, width):
            train[task] = on_host(task, splits.train, own.swap_pairs)
        if own.metric and size_of(config, task, splits.dev, width):
            dev[task] = on_host(task, splits.dev, False)
    return train, dev


def clear_store(store: Location) -> None:
    """Any other files in it are the user's."""
    for file in store.children():
        if _OWN_FILE.fullmatch(file.name):
            file.delete()
    store.delete_if_empty()


def _from_store(
    store: Store, model: MultiTaskModel, task: str, batches: list[Sequences], worker: Worker
) -> Tensor:
    starts = range(0, len(batches), _BATCHES_IN_A_FILE)
    parts = [batches[start : start + _BATCHES_IN_A_FILE] for start in starts]
    found = {}
    # Each trial takes the parts in a random order, so trials that start together share the work.
    for number in worker.gather(random.SystemRandom().sample(range(len(parts)), len(parts)))[0]:
        settings = *settings_of(model.config, task), *store.weights
        file = store.folder / _file_name(parts[number], settings)
        with suppress(FileNotFoundError, DamagedFile):
            found[number] = load_tensors(file)[0]["vectors"]
        if not all(worker.gather(number in found)):
            found[number] = encode(model, task, parts[number], worker).cpu()
            if worker.rank == 0:
                save_tensors({"vectors": found[number]}, file)
    return torch.cat([found.pop(number) for number in range(len(parts))])


def _file_name(batches: list[Sequences], settings: tuple[object, ...]) -> str:
    joined = Sequences.join(batches)
    content = hashlib.sha256(np.concatenate([joined.ids, joined.segments, joined.lengths]).data)
    return f"{digest([content.hexdigest(), settings])[:32]}.safetensors"
