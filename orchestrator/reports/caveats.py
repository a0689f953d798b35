"""Warnings that go with a result into every table, ranking and plot, such as the ¶ mark."""

from collections.abc import Iterator, Sequence

from trainer.common.names import some
from trainer.held_out import named_sources

from .captions import some_trials
from .cells import Cell, Score, distinct_trials
from .conditions import GENERALIZATION
from .coverage import domain_count, has_every_target, namesake_benchmark
from .grouping import group
from .metrics import describe_gaps

# These methods compare source domains with each other, so they need at least two.
NEED_TWO_SOURCES = ("coral", "mmd", "groupdro", "cad", "condcad")
CHOSEN_ACROSS_TARGETS = (
    "Settings were chosen across targets, so each target's own images had a say, as validation "
    "images of the other targets' trials."
)
WITH_CONTEXT = (
    "Each prediction also looked at other, unlabelled images of the target, so this is adaptation "
    "at test time."
)
ADAPTATION = "Domain adaptation, not generalization: trained with unlabelled images of the target."


def caveats_of(cell: Cell, names_targets: bool) -> list[str]:
    """The reasons for a cell's ¶ mark. `names_targets`: the headings already list its targets."""
    if cell.mean is None:
        return []
    found = []
    for dataset, scores in cell.by_dataset.items():
        if benchmark := namesake_benchmark(scores):
            found.append(
                f"{dataset} is no known release of {benchmark.title}, so it is not comparable with "
                "published figures."
            )
        if not names_targets and has_every_target(scores) is False:
            groups = list(dict.fromkeys(_target_name(score) for score in scores))
            found.append(f"Not the usual targets of {dataset}, but only: {some(groups)}.")
        if len(ends := dict.fromkeys(named_sources(s.target.group) for s in scores)) > 1:
            listed = some(str(sources) or "all other domains" for sources in ends)
            found.append(f"A mean over different sources: {listed}.")
        found += _on_training(scores, domain_count(scores))
    return list(dict.fromkeys(found))


def remarks_on(cells: Sequence[Cell]) -> list[str]:
    """Notes on halving, leaks, step counts, divergence and missing metrics, which need no mark."""
    shown = [cell for cell in cells if cell.mean is not None]
    remarks = _halving(cells), _leaks(shown), _steps(shown), _diverged(cells), describe_gaps(cells)
    return [remark for found in remarks for remark in found]


def notes_on(cells: Sequence[Cell], names_targets: bool) -> list[str]:
    """Caveats and remarks together, for outputs that have no marks, such as CSV and plots."""
    caveats = (caveat for cell in cells for caveat in caveats_of(cell, names_targets))
    return [*dict.fromkeys(caveats), *remarks_on(cells)]


def _target_name(score: Score) -> str:
    held_out, name = score.target.group, score.target.name
    return name if len(held_out) == 1 or named_sources(held_out) else f"{name} (of {held_out})"


def _on_training(scores: list[Score], domains: int | None) -> Iterator[str]:
    for score in scores:
        method = score.at("method")
        task = score.target.group
        has_one_source = len(named_sources(task)) == 1 or domains == len(task) + 1
        if has_one_source and method.casefold() in NEED_TWO_SOURCES:
            yield f"With one source domain, {method} has no domains to align, and is ERM."
        # An imported run has no `context_size`. DomainBed's MTL sees only noise in place of it.
        sizes = (each.trial.shared_settings.get("context_size", 1) for each in score.candidates)
        if max(sizes) > 1 or method == "ARM":
            yield WITH_CONTEXT
        if score.at("domainbed_task") not in (None, GENERALIZATION):
            yield ADAPTATION
        if target_affected_choice(score):
            yield CHOSEN_ACROSS_TARGETS


def target_affected_choice(score: Score) -> bool:
    """Whether the target's images helped to choose the settings of its own trial."""
    role = score.candidates[0].role
    if role.get("scope") not in ("dataset", "all"):
        return False
    if role["choice"].keys().isdisjoint(role.get("varied", ())):
        return True  # `winners` writes such a choice as a search with a single candidate
    return score.pick.is_across_targets


def _halving(cells: Sequence[Cell]) -> Iterator[str]:
    roles = (score.candidates[0].role for cell in cells for score in cell.scores)
    entrants = (role["halving"] for role in roles if "halving" in role)
    for factor in sorted({entrant["factor"] for entrant in entrants}):
        yield (
            f"The search used successive halving: each round kept the best 1 in {factor} on source "
            "validation so far, and stopped the rest. A full search may choose other winners."
        )


def _leaks(cells: list[Cell]) -> Iterator[str]:
    counts: dict[str, int] = {}
    for score in (score for cell in cells for score in cell.scores):
        chosen, task = score.pick.candidate, score.target.group
        count = chosen.result.leaked_images if chosen and chosen.result else 0
        if chosen and count and not chosen.trial.settings.get("exclude_leaks"):
            counts[f"{score.dataset} {'' if named_sources(task) else '→'}{task}"] = count
    if counts:
        listed = "; ".join(f"{count:,} for {target}" for target, count in counts.items())
        yield (
            f"Leaks: duplicates of target images stayed in the sources ({listed}). "
            "`exclude_leaks: true` leaves them out."
        )


def _steps(cells: list[Cell]) -> Iterator[str]:
    """A note rather than a ‡ mark, since benchmarks normally train for different lengths."""
    budgets: dict[tuple[int, str], None] = {}
    for cell in (cell for cell in cells if len(cell.by_dataset) > 1):
        used = {
            (condition.value, dataset): None
            for (dataset, _), conditions in cell.conditions.items()
            for condition in conditions
            if condition.name == "steps"
        }
        if len({steps for steps, _ in used}) > 1:
            budgets |= used
    if by_steps := group(budgets, lambda budget: budget[0]):
        listed = (f"{n} on {', '.join(name for _, name in same)}" for n, same in by_steps.items())
        yield f"An average covers data sets with different steps: {'; '.join(listed)}."


def _diverged(cells: Sequence[Cell]) -> Iterator[str]:
    picks = (score.pick for cell in cells for score in cell.scores)
    if trials := distinct_trials(pick.diverged for pick in picks if pick.candidate_count > 1):
        yield f"A candidate that diverged cannot win. Diverged: {some_trials(trials)}."
