"""Recognising columns whose type hides what they hold: numbers or dates as text, times as HHMM."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.errors import ClusterFormulaError

# ISO 4217, with the older codes that files still hold, and the usual abbreviations.
_CURRENCIES = """
AED AFN ALL AMD ANG AOA ARS ATS AUD AWG AZN BAM BBD BDT BEF BGN BHD BIF BMD BND BOB BRL BSD BTC BTN
BWP BYN BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DEM DJF DKK DOP DZD EGP ERN ESP ETB EUR FIM FJD
FKP FRF GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK ITL JMD JOD JPY
KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR
MWK MXN MYR MZN NAD NGN NIO NLG NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RMB RON RSD RUB RWF
SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH
UGX USD UYU UZS VES VND VUV WST XAF XCD XOF XPF YER ZAR ZMW ZWG
DM Fr Ft Kč KSh Kr NIS RM Rp Rs S/ SFr TL Tk kn kr lei zł грн лв руб 円 元 원 บาท
"""  # noqa: RUF001
_LETTER = r"[^\W\d_]"
# Before a single digit, a code is more likely a grade, as in CAD1.
_CURRENCY = re.compile(
    rf"{_LETTER}{{0,3}}¤|(?<!{_LETTER})({'|'.join(_CURRENCIES.split())})(?!{_LETTER}|\s?\d$)\.?"
)
_NUMBERS = (
    rf"[-+\u2212~(\s]*[.,]?\d[\d.,'\u2019_\s]*(e[-+]?\d+)?([%°)]|(?<=..)[-\u2212]|/-|\s{_LETTER}{{1,3}}\.?)?",
    # Whatever the letters are, cents show an amount. A code such as C50.91 has no space.
    rf"-?{_LETTER}{{1,3}}\.?\s-?\d[\d.,'\s]*[.,]\d\d-?",
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATES = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([t ].*)?",
    r"\d{4}[-/](0?[1-9]|1[0-2])",
    r"\d{1,2}/\d{4}",
    r"\d{1,2}:\d\d(:[\d.]+)?( ?[ap]m)?",
    rf"(\d{{1,4}}[-/ .]*)?{_MONTH}[-/ ,]*\d[-\d/ ,:]*",
)
_VALUE = re.compile("|".join([*_NUMBERS, *_DATES]), re.IGNORECASE)
_GAP = re.compile(r"\W*|#?n/?a|nan|nat|null|none|missing|unknown", re.IGNORECASE)
_MOST_EXAMINED = 1000
# Fewer numbers are taken for doses or grades.
_FEWEST_QUANTITIES = 5
# So many counts of hours all end in 00 to 59 with a chance of 0.6**16, or 3 in 10,000.
_FEWEST_CLOCK_TIMES = 16
# A run of hours, such as 100 to 159, can do so by itself.
_FEWEST_CLOCK_HOURS = 3


def may_be_mistyped(texts: Sequence[str]) -> bool:
    """Whether at least half of the distinct `texts` read as numbers or dates, gaps aside."""
    examined = [text.strip() for text in texts[:: len(texts) // _MOST_EXAMINED + 1]]
    filled = [text for text in examined if not _GAP.fullmatch(text)]
    values = [text for text in filled if _VALUE.fullmatch(_without_currency(text))]
    return bool(values) and 2 * len(values) >= len(filled)


def _without_currency(text: str) -> str:
    marked = "".join("¤" if unicodedata.category(own) == "Sc" else own for own in text)
    return _CURRENCY.sub("", marked).strip()


def is_blank(value: object) -> bool:
    """Stata, SPSS and spreadsheets export a missing text so."""
    return isinstance(value, str) and not _visible(value)


def refuse_lookalikes(subject: str, labels: Iterable[object], is_text: bool, remedy: str) -> None:
    """Two labels that are probably one. They are not merged: "AA" and "Aa" may be genotypes.

    A category dtype vouches for differences that can be seen, and plain text for none.
    """
    seen: dict[str, object] = {}
    for label in labels:
        key = _visible(str(label))
        if is_text:
            key = key.casefold().removesuffix(".")
        other = seen.setdefault(key, label)
        if other is not label:
            raise ClusterFormulaError(
                f"{subject} has both {other!a} and {label!a}, which differ only in spaces, letter "
                "case, a final full stop, Unicode form or type. If they are the same, spell them "
                f"alike, as with .str.strip().str.lower(). If not, {remedy}."
            )


def _visible(text: str) -> str:
    if not text.isascii():
        normal = unicodedata.normalize("NFKC", text)
        text = "".join(own for own in normal if unicodedata.category(own) != "Cf")
    return "".join(text.split())


def may_be_labelled_numbers(levels: Sequence[object], is_ordered: bool) -> bool:
    """Whether these look like a quantity of which a few values have labels, such as "refused".

    pandas reads that from Stata or SPSS as categories, even if no row has a labelled value.
    """
    numbers = [level for level in levels if isinstance(level, int | float)]
    gaps = np.diff(numbers)
    is_even = bool(np.allclose(gaps, gaps[:1], atol=0))
    is_many = len(numbers) >= _FEWEST_QUANTITIES
    if len(numbers) == len(levels):
        # The ranks of evenly spaced numbers are as good as the numbers.
        return is_ordered and is_many and not is_even
    is_scale_with_named_ends = is_ordered and is_even and numbers == list(levels[1:-1])
    return (
        (is_ordered or is_many) and 2 * len(numbers) > len(levels) and not is_scale_with_named_ends
    )


def may_be_hhmm(values: Floats) -> bool:
    """Whether the numbers are plainly clock times, with 1730 for half past five."""
    if not (values >= 100).any():
        return False
    present = values[~np.isnan(values)]
    hours, minutes = np.divmod(present, 100)
    is_time = (present >= 0) & (present <= 2400) & (minutes < 60) & (minutes == np.rint(minutes))
    if not is_time.all():
        return False
    has_many_times = len(np.unique(present[hours > 0])) >= _FEWEST_CLOCK_TIMES
    return has_many_times and len(np.unique(hours)) >= _FEWEST_CLOCK_HOURS


def telling_example(texts: Sequence[str]) -> str:
    """Text such as "n/a" shows the cause better than the numbers that it turned into text."""
    for text in texts:
        try:
            float(text)
        except ValueError:
            return text
    return texts[0]
