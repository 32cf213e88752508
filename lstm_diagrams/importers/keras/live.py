"""Find the recurrent modules of a live Keras layer or model."""

from typing import Any

from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.keras.live_config import describe_live_layer, get_keras_version, get_live_weights
from lstm_diagrams.importers.keras.stacks import collect_configured_stacks, list_module_candidates
from lstm_diagrams.importers.keras.topology import KerasTopology
from lstm_diagrams.importers.keras.whole_model import ModelHost
from lstm_diagrams.importers.module_selection import ModuleCandidate


def find_modules(subject: Any, options: ModelOptions) -> list[ModuleCandidate]:
    """List the recurrent stacks of `subject`, a Keras layer or model, without calling it."""
    source = type(subject).__name__
    topology = KerasTopology(describe_live_layer(subject, subject.name), source)
    tables = {name: table._replace(arrays=get_live_weights(table)) for name, table in topology.tables.items()}
    host = ModelHost(source, get_keras_version(subject), topology.input_specs, lambda: subject)
    return list_module_candidates(collect_configured_stacks(topology, get_live_weights), tables, options, host)
