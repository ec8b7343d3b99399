"""The invented survey of lesson 11. Each answer is built from a sentence about one topic.

So its label is right by construction. `write` makes notebooks/survey.csv.
"""

import csv
import random
from typing import TextIO

ROWS = 200
EMPTY_ROWS = (57, 141)
# The lesson's file has the first sentences of each topic, and the lab's check has the others.
SENTENCES_IN_THE_FILE = 12
SENTENCES = {
    "traffic": [
        "There are far too many cars on the main road.",
        "I sit in a queue of cars for an hour every morning.",
        "Drivers go much too fast past the school.",
        "The junction by the bridge is blocked at five every day.",
        "Heavy trucks drive through our narrow street.",
        "It takes ages to drive across town.",
        "The lights at the crossing cause long jams.",
        "I can never find a place to park my car.",
        "The buses get stuck behind all the cars.",
        "Road works have slowed the rush hour to a crawl.",
        "Cycling is dangerous with so many vehicles around.",
        "The motorway exit is always congested.",
        "Too many people drive to work, and the roads are full.",
        "Cars speed down our road at night.",
        "The roundabout cannot handle so many vehicles.",
        "My commute has doubled because of the jams.",
        "Delivery vans block the lanes all day.",
        "Crossing the road is hard with all those cars.",
    ],
    "housing": [
        "My rent has gone up three times in two years.",
        "Young families cannot afford to buy a home here.",
        "There are no flats left to rent.",
        "Our landlord never repairs the apartment.",
        "House prices are far too high.",
        "The waiting list for a council flat is years long.",
        "Five of us share two small rooms.",
        "Too many homes are let to tourists.",
        "Our building is damp and the roof leaks.",
        "I will never get a mortgage on my salary.",
        "Nobody builds affordable homes any more.",
        "Students cannot find a room to live in.",
        "Rents take half of what I earn.",
        "We need more apartments for old people.",
        "My children cannot afford a house in this town.",
        "The landlord wants to evict all the tenants.",
        "The new flats are only for the rich.",
        "Many homes stand empty while people look for one.",
    ],
    "crime": [
        "My bicycle was stolen twice this year.",
        "Burglars broke into the shop next door.",
        "People sell drugs openly at the station.",
        "I was robbed on my way back from work.",
        "Gangs fight in the square at night.",
        "The police never come when something is stolen.",
        "Pickpockets work the market every Saturday.",
        "Somebody was attacked with a knife last month.",
        "Vandals smash the shop windows.",
        "Thieves broke into my car.",
        "I am afraid of being mugged after dark.",
        "There have been many break-ins in our building.",
        "My phone was stolen in the street.",
        "There is too much violence at the weekend.",
        "Shoplifters are never arrested.",
        "My neighbour was robbed at her door.",
        "Drug dealers threaten people who walk by.",
        "Thieves took the tools from our shed.",
    ],
    "pollution": [
        "The air is so dirty that my son coughs all winter.",
        "The factory pours chemicals into the river.",
        "Black smoke rises from the power station.",
        "The lake is full of plastic waste.",
        "Smog hangs over the valley for weeks.",
        "The tap water is contaminated.",
        "People dump rubbish in the woods.",
        "Exhaust fumes make it hard to breathe.",
        "Dead fish float in the canal.",
        "Dust from the cement works covers everything.",
        "Sewage flows onto the beach when it rains.",
        "The soil in the gardens has lead in it.",
        "The river is too dirty to swim in.",
        "Toxic fumes come from the chemical plant.",
        "The air quality is terrible in summer.",
        "Oil and waste leak into the harbour.",
        "Smoke from the chimneys hurts my lungs.",
        "Plastic litter covers the river bank.",
    ],
}
_OPENINGS = ("", "", "", "I have lived here for ten years. ", "That is easy to answer. ")
_ENDINGS = ("", "", "", " Nobody listens to us.", " It gets worse every year.")


def _rows(sentences: slice, count: int) -> list[tuple[str, str]]:
    chance = random.Random(0)
    pool = [(text, topic) for topic, texts in SENTENCES.items() for text in texts[sentences]]
    chance.shuffle(pool)
    rows = []
    for index in range(count):
        text, topic = pool[index % len(pool)]
        rows.append((chance.choice(_OPENINGS) + text + chance.choice(_ENDINGS), topic))
    chance.shuffle(rows)
    return rows


def unseen() -> list[tuple[str, str]]:
    """Answers that are not in the lesson's file, each with its topic."""
    count = sum(len(texts) - SENTENCES_IN_THE_FILE for texts in SENTENCES.values())
    return _rows(slice(SENTENCES_IN_THE_FILE, None), count)


def write(file: TextIO) -> None:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["id", "answer", "topic"])
    for number, row in enumerate(_rows(slice(SENTENCES_IN_THE_FILE), ROWS), start=1):
        table.writerow([number, *(("", "") if number in EMPTY_ROWS else row)])
