"""What the model asks of any encoder."""

from torch import Tensor, nn

from mtmodel.encoder.packing import Packed


class Encoder(nn.Module):
    # ZeRO-3 needs every worker to make the same calls, so the number of groups must not vary.
    groups_by_length = True

    def forward(self, packed: Packed, firsts_only: bool = False) -> Tensor:
        """The last hidden state, [tokens, width], or that of each sequence's first token."""
        raise NotImplementedError

    def pool(self, first_states: Tensor) -> Tensor:
        """The checkpoint's own layer over each sequence's first token."""
        raise NotImplementedError

    def recompute_layers(self, reentrant: bool) -> None:
        """Activation checkpointing: the backward pass runs each layer again."""
        raise NotImplementedError

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        self.load_state_dict(weights)


def layer_stack(encoder: nn.Module, layers: int) -> nn.ModuleList | None:
    """None for an encoder such as ALBERT, which keeps its layers in no one list."""
    lists = [each for each in encoder.modules() if isinstance(each, nn.ModuleList)]
    found = [each for each in lists if len(each) == layers]
    return found[0] if len(found) == 1 else None


def depths(encoder: Encoder, layers: int) -> dict[str, int]:
    """By parameter: 0 before the layers, 1 in the first, and `layers` in the last and after it."""
    stack = layer_stack(encoder, layers) or ()
    known = {each: depth for depth, layer in enumerate(stack, 1) for each in layer.parameters()}
    found, depth = {}, 0
    for name, parameter in encoder.named_parameters():
        found[name] = depth = known.get(parameter, depth)
    return found
