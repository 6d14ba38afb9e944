"""The main numbers of each kind of result, with which its report begins."""

from phyloem.formats.dates import format_date
from phyloem.results.dnds import DnDs
from phyloem.results.fit import Fit
from phyloem.results.fit_summary import format_interval
from phyloem.results.saturation import compute_hidden_share
from phyloem.results.time_tree import TimeTree
from phyloem.results.traits import TraitReconstruction

# (value, caption) pairs. A caption's second line is the value's uncertainty.
Headline = list[tuple[str, str]]


def build_fit_headline(fit: Fit) -> Headline:
    counts, headline = fit.unsaturated_substitutions, [(f"{fit.sequences:,}", "sequences"), (f"{fit.sites:,}", "sites")]
    for key, caption in ("total", "expected substitutions"), ("hidden", "of them hidden"):
        interval_text = f"\n95%: {format_interval(fit.intervals[key])}" if fit.intervals else ""
        headline.append((f"{counts[key]:,.1f}", caption + interval_text))
    return [*headline, (f"{compute_hidden_share(counts):.1%}", "hidden share")]


def build_outbreak_headline(result: TimeTree | TraitReconstruction) -> Headline:
    headline = []
    if isinstance(result, TimeTree):
        (low, high), (earliest, latest) = result.clock_rate_interval, map(format_date, result.root_date_interval)
        rate_text = f"95%: {low:.2e} to {high:.2e}" if low < high else "fixed"
        headline += [
            (format_date(result.root_date), f"date of the root\n95%: {earliest} to {latest}"),
            (f"{result.clock_rate:.2e}", f"{result.length_unit} and year\n{rate_text}"),
            *[(f"{len(result.outliers):,}", "samples whose date contradicts their sequence")] * bool(result.outliers),
        ]
    for trait in result.traits:
        root = trait.nodes[0]
        headline += [
            (root.state, f"{trait.name} at the root\nprobability {root.probabilities[root.state]:.0%}"),
            (f"{trait.total:,.1f}", f"transitions of {trait.name}\n95%: {format_interval(trait.total_interval, ',g')}"),
        ]
    return headline


def build_dnds_headline(result: DnDs) -> Headline:
    return [
        (f"{result.sequences:,}", "sequences"),
        (f"{result.codons:,}", "codons"),
        ("undefined" if result.omega is None else f"{result.omega:.3g}", "dN/dS of the whole gene"),
        *((f"{test.p_value:.3g}", f"p of the {test.name} test") for test in result.tests),
    ]
