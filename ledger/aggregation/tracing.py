"""Writes a `Program` by running a step once on symbols, which note down what is done to them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from msgspec.structs import replace

from bqfl.ledger.aggregation.operations import EACH_UPDATE, Shape, show_shape
from bqfl.ledger.aggregation.program import (
    Apply,
    Input,
    Kept,
    Line,
    Program,
    Recall,
    check_program,
    get_input_shapes,
    get_size_max,
)
from bqfl.ledger.aggregation.symbols import Symbol, Tape
from bqfl.ledger.errors import RuleError, require

_PASSES_MAX = 8


class TracedState:
    """The step's state, by name. An entry is 0 until it is first set."""

    def __init__(self, tape: Tape, shapes: Mapping[str, Shape]) -> None:
        self.entries: dict[str, Symbol] = {}
        self._tape = tape
        self._shapes = shapes

    def __getitem__(self, name: str) -> Symbol:
        if name in self.entries:
            return self.entries[name]
        return self._tape.add(Recall(_check_name(name)), self._shapes.get(name, ()))

    def __setitem__(self, name: str, value: Any) -> None:
        entry = self.entries[_check_name(name)] = self._tape.lift(value).astype(float)
        require(
            EACH_UPDATE not in entry.sizes,
            f"the state cannot keep {show_shape(entry.sizes)} values, as the updates change",
        )

    def __iter__(self) -> Iterator[str]:
        self.get()

    def get(self, *_: object) -> NoReturn:
        raise RuleError("every entry of the state is there, and starts as 0; read it with [NAME]")


def _check_name(name: object) -> str:
    require(isinstance(name, str), f"an entry of the state is named by text, not by {name!r}")
    return str(name)


Step = Callable[[Mapping[str, Symbol], TracedState], Any]


def trace(step: Step, model_size: int, update_size: int, class_count: int) -> Program:
    """`step` takes the inputs by name and the state, and returns the next parameters.

    The state's shapes are whatever the step stores. It is run until they stop changing, and then
    once more, which shows up a step that is not the same every time.
    """
    inputs, shapes = get_input_shapes(model_size, update_size, class_count), dict[str, Shape]()
    for _ in range(_PASSES_MAX):
        program = _run_once(step, inputs, shapes)
        if shapes == (shapes := {name: kept.shape for name, kept in program.state.items()}):
            break
    else:
        raise RuleError("the step's state changes its shape from round to round")
    require(
        program == _run_once(step, inputs, shapes),
        "the step is not the same each time, so members would disagree; use no clock, chance or "
        "global variable in it, and keep what changes in the state",
    )
    check_program(program, model_size, class_count)
    return program


def _run_once(step: Step, inputs: Mapping[str, Shape], shapes: Mapping[str, Shape]) -> Program:
    (model_size,), (_, update_size) = inputs["parameters"], inputs["values"]
    tape = Tape(get_size_max(model_size))
    state = TracedState(tape, shapes)
    result = step({name: tape.add(Input(name), shape) for name, shape in inputs.items()}, state)
    require(result is not None, "the step returns nothing; return the next parameters")
    model = tape.lift(result)
    require(
        model.sizes in ((), (model_size,)),  # a number may be an entry of the state, not yet set
        f"the step returns {show_shape(model.sizes)} values, and the model has {model_size}",
    )
    noted = list(tape.places)
    places = _get_needed(noted, [model, *state.entries.values()])
    lines = (_renumber(noted[old], places) for old in places)
    kept = {name: Kept(entry.sizes, places[entry.place]) for name, entry in state.entries.items()}
    return Program(update_size, tuple(lines), places[model.place], kept)


def _get_needed(lines: list[Line], results: list[Symbol]) -> dict[int, int]:
    """The new place of each line that a result depends on."""
    needed = {result.place for result in results}
    for place in reversed(range(len(lines))):
        if place in needed and isinstance(line := lines[place], Apply):
            needed.update(line.operands)
    return {old: new for new, old in enumerate(sorted(needed))}


def _renumber(line: Line, places: Mapping[int, int]) -> Line:
    if isinstance(line, Apply):
        return replace(line, operands=tuple(places[operand] for operand in line.operands))
    return line
