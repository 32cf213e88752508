"""Wire a cell for a task, and continue an encoder with its decoder."""

from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.diagram.network.steps import DEFAULT_STEP_COUNT, select_steps
from lstm_diagrams.diagram.network.structure import Network
from lstm_diagrams.runtime.architecture import OuterLayer


def apply_task(network: Network, options: CommandOptions) -> list[Network]:
    """Return `network` with the outputs that the `task` option specifies, or split into an encoder and a decoder."""
    task, subject = options.view.task, network.subject
    option = format_option("task", task)
    if network.is_imported and (network.after or network.has_significant_ends or task == "encoder-decoder"):
        raise Error(
            f"{option}: {subject.name} determines its own wiring. Omit the option, or draw a cell such as lstm.", "task"
        )
    network = network._replace(after=() if network.rows[-1].head else (OuterLayer("dense"),))
    if task in ("many-to-one", "many-to-many"):
        return [select_steps(network._replace(readout="final" if task == "many-to-one" else "sequence"), options)]
    if any(row.is_backward for row in network.rows):
        cause = "a backward direction reads later inputs, which are not yet generated"
        raise Error(f"{option}: {cause}. Choose many-to-one or many-to-many, or draw one direction.", "task")
    if conflicts := options.list_explicit(("input", "folded", "step", "steps", "unit")):
        cause = f"{option} draws a whole sequence without values"
        raise Error(f"{cause}. Omit {format_option(conflicts[0])}.", conflicts[0])
    # The values of an example input would be those of a run without feedback.
    network = network._replace(subject=subject._replace(trace=None), step_count=len(network.tokens or ()))
    generator = network._replace(readout="sequence", has_feedback=True)
    return [select_steps(generator, options)] if task == "generate" else chain_decoder(network, generator, options)


def chain_decoder(encoder: Network, decoder: Network, options: CommandOptions) -> list[Network]:
    """Return `encoder` and `decoder` with their steps selected. The decoder's step numbers continue the encoder's."""
    count = options.view.unroll or DEFAULT_STEP_COUNT
    encoder = encoder._replace(role="encoder", readout=None, after=())
    encoder = select_steps(encoder, options if encoder.step_count else options.replace(unroll=count))
    steps = tuple(range(encoder.step_count, encoder.step_count + count))
    return [
        encoder,
        decoder._replace(role="decoder", tokens=None, step_count=steps[-1] + 1, steps=steps, step=steps[-1]),
    ]
