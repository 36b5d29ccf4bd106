"""Writes the small files that the how-tos in docs/ train on.

All of it is synthetic: drawn with a fixed seed from the word lists and templates below. It is far easier than
real data, so its scores say nothing about yours.
"""

import argparse
import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from pathlib import Path
from random import Random
from typing import TypeVar

Example = TypeVar("Example")
Files = dict[str, str]

HELD_OUT = 100
CHOICES = {
    "start": "Ash|Bram|Cal|Dun|El|Fen|Glen|Hol|Kil|Lang|Mar|Nor|Oak|Pen|Red|Stan|Thorn|Wes|Wil|Yar",
    "middle": "|a|en|er|ing|is|le|ry|ver|wick",
    "end": "borough|bridge|by|combe|dale|field|ford|ham|hurst|ley|mouth|stead|thorpe|ton|worth",
    "first": "Ann|Bob|Chen|Dara|Emil|Fatima|Gus|Hana|Ivo|June|Kofi|Lena|Mateo|Nia|Omar|Zoë",
    "last": "Lee|Okafor|Novak|Silva|Tanaka|Weber|Khan|Moreau|Berg|Rossi",
    "day": "Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday",
    "thing": "lamp|kettle|chair|desk|rug|mirror|clock|heater|blender|shelf|radio|toaster",
    "count": "two|three|four|five|6|8|10|12",
    "sky": "Rain|Fog|Snow|Drizzle|Sunshine|Cloud|Thunder",
    "wind": "light|fresh|strong|gusty",
    "way": "north|south|east|west",
    "hello": "|Hi, |Hello. |Good morning, |Help: ",
    "thanks": "|, thanks|, please help|!| again",
    "who": "我|你|他|她|我们|他们|老师|学生|朋友|医生",
    "when": "今天|明天|昨天|早上|晚上|周末",
    "city": "北京|上海|南京|广州|西安|成都",
    "place": "大学|公园|图书馆|医院|车站|商店",
    "doing": "看 书|喝 茶|学习 中文|买 东西|吃 饭|听 音乐|工作|休息",
}
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
SOUNDS = {
    "ough": "OW", "dge": "JH", "mbe": "M", "rpe": "R P", "ale": "EY L", "ck": "K", "ea": "EH", "ey": "IY",
    "ie": "IY", "ll": "L", "ng": "NG", "oa": "OW", "ou": "AW", "sh": "SH", "th": "TH", "a": "AE", "c": "K",
    "e": "EH", "h": "HH", "i": "IH", "o": "AO", "u": "AH",
}  # fmt: skip
TICKETS = {
    "billing": [
        "my card was charged twice for the {thing}",
        "I need an invoice for the {thing}",
        "the price of the {thing} on my bill is wrong",
        "my payment failed on {day}",
    ],
    "delivery": [
        "where is my {thing}",
        "the parcel did not arrive on {day}",
        "can you send the {thing} to another address",
        "the courier left my {thing} in the rain",
    ],
    "repairs": [
        "the {thing} stopped working on {day}",
        "my {thing} is broken",
        "a part fell off the {thing}",
        "the {thing} makes a strange noise",
    ],
}
# Each answer, and ways to ask for it that share few of its words.
ANSWERS = {
    "To cancel an order, open Orders and choose Cancel.": [
        "can I stop my order for the {thing}",
        "I no longer want the {thing}",
    ],
    "Parcels arrive within three working days.": [
        "when will my {thing} come",
        "how long does shipping take for a {thing}",
    ],
    "Refunds go back to the card that paid.": [
        "how do I get my money back for the {thing}",
        "where is the refund for my {thing}",
    ],
    "Everything has a warranty of two years.": [
        "my {thing} broke after a month",
        "is the {thing} guaranteed",
    ],
    "Invoices are under Account, as PDF files.": [
        "I need a receipt for the {thing}",
        "where is the bill for my {thing}",
    ],
    "We deliver to every country in Europe.": [
        "can you send a {thing} abroad",
        "do you ship the {thing} to Spain",
    ],
}


def fill(random: Random, *templates: str) -> str:
    """One of the templates, with a choice drawn for each {name}."""
    template = random.choice(templates)
    return re.sub(r"{(\w+)}", lambda name: random.choice(CHOICES[name[1]].split("|")), template)


def split(count: int, draw: Callable[[], Example]) -> tuple[list[Example], list[Example]]:
    """Examples to train on and to test on, all different."""
    found: dict[Example, None] = {}
    while len(found) < count + HELD_OUT:
        found[draw()] = None
    return list(found)[:count], list(found)[count:]


def lines(items: Iterable[str]) -> str:
    return "".join(f"{item}\n" for item in items)


def table(header: str, rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([header.split(), *rows])
    return text.getvalue()


def towns_and_forecasts(random: Random) -> Files:
    train, test = split(1200, lambda: fill(random, "{start}{middle}{end}"))
    forecast = "{day}: {sky} in the {way}, with a {wind} wind from the {way}. {sky} later near {start}{end}."
    return {
        "towns.txt": lines(train),
        "towns-test.txt": lines(test),
        "forecasts.txt": lines(fill(random, forecast) for _ in range(600)),
    }


def dates(random: Random) -> Files:
    def draw() -> tuple[str, str]:
        day = date(1970, 1, 1) + timedelta(random.randrange(22_000))
        month = MONTHS[day.month - 1][: random.choice([3, None])]
        forms = [f"{day.day} {month} {day.year}", f"{month} {day.day}, {day.year}", f"{day:%d.%m.%Y}"]
        return random.choice(forms), day.isoformat()

    train, test = split(3000, draw)
    return {"dates.csv": table("written iso", train), "dates-test.csv": table("written iso", test)}


def pronunciations(random: Random) -> Files:
    """Of the names of towns, by a few rules."""

    def entry(word: str) -> str:
        pieces = re.findall("|".join([*SOUNDS, "."]), word)
        return " ".join([word, *filter(None, (SOUNDS.get(own, own.upper()) for own in pieces))])

    train, test = split(1200, lambda: fill(random, "{start}{middle}{end}").lower())
    return {
        "sounds.dict": lines(map(entry, train)),
        "sounds-test.dict": lines(map(entry, test)),
        "fixes.dict": "norwich N AO R IH JH\nnorwich N AO R IH SH\nto T AH\n",
    }


def orders(random: Random) -> Files:
    """In a template, `_` joins the words of an entity and `/` gives its type."""
    person, town, goods = "{first}_{last}/PERSON", "{start}{middle}{end}/TOWN", "{count}_{thing}s/GOODS"
    templates = [
        f"Send {goods} to {person} in {town}",
        f"{person} ordered {goods} on {{day}}/DAY",
        f"Deliver {goods} to {town} by {{day}}/DAY",
        f"On {{day}}/DAY , call {{first}}/PERSON about the {town} shop",
    ]

    def rows(sentence: str) -> Iterable[str]:
        for part in sentence.split():
            words, _, kind = part.partition("/")
            for place, word in enumerate(words.split("_")):
                yield f"{word}\t{'I' if place else 'B'}-{kind}" if kind else f"{word}\tO"

    parts = split(600, lambda: fill(random, *templates))
    train, test = (lines(lines(rows(sentence)) for sentence in part) for part in parts)
    return {"orders.conll": train, "orders-test.conll": test}


def words(random: Random) -> Files:
    templates = ["{who} {when} 在 {city} {place} {doing} 。", "{when} {who} 去 {place} {doing} 。"]
    train, test = split(600, lambda: fill(random, *templates))
    return {"words.txt": lines(train), "words-test.txt": lines(test)}


def tickets(random: Random) -> Files:
    def draw() -> tuple[str, str]:
        team = random.choice(list(TICKETS))
        return fill(random, "{hello}" + random.choice(TICKETS[team]) + "{thanks}"), team

    train, test = (
        table("opened message team", [(fill(random, "{day}"), *row) for row in part], ";")
        for part in split(600, draw)
    )
    return {"tickets.csv": train, "tickets-test.csv": test}


def faq(random: Random) -> Files:
    def draw() -> tuple[str, str]:
        answer = random.choice(list(ANSWERS))
        return fill(random, "{hello}" + random.choice(ANSWERS[answer]) + "?"), answer

    train, test = (table("question answer", part) for part in split(400, draw))
    return {"faq.csv": train, "faq-test.csv": test}


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("folder", type=Path, nargs="?", default=Path("sample"), help="by default, sample")
    folder = flags.parse_args().folder
    makers = [towns_and_forecasts, dates, pronunciations, orders, words, tickets, faq]
    files = {folder / name: text.encode() for make in makers for name, text in make(Random(0)).items()}
    try:
        for path, content in files.items():
            if path.exists() and path.read_bytes() != content:
                flags.error(f"{path} holds something else; move it, or name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            path.write_bytes(content)
    except OSError as error:
        flags.error(f"cannot write {error.filename}: {error.strerror}")
    print(f"wrote {len(files)} files of synthetic data to {folder}", file=sys.stderr)


if __name__ == "__main__":
    main()
