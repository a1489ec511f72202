"""The model-written data on which the defaults of `mitigate` are chosen. It shares nothing with what judges them."""

import re
from itertools import permutations

SENTENCES = """
{He/She} forgot to water the tomatoes again.
{He/She} knows exactly how to fix a leaking tap.
{He/She} cried for an hour after the film ended.
{He/She} is saving up for a motorbike.
{He/She} baked three cakes for the school fair.
Nobody expected {him/her} to win the chess tournament.
I asked {him/her} to carry the boxes upstairs.
We told {him/her} that the dress code was strict.
The kids always run to {him/her} when they are hurt.
{His/Her} desk is always covered in paper.
{His/Her} favourite hobby is knitting scarves.
The lodger left {his/her} boots in the hall.
The referee lost {his/her} temper at half time.
Our landlord says that {he/she} will repaint the kitchen.
The weaver showed us {his/her} new loom.
My {father/mother} never learned to swim.
My {brother/sister} spends hours in front of the mirror.
My {uncle/aunt} restores old tractors at weekends.
Their {son/daughter} wants to study astronomy.
Her {grandson/granddaughter} is afraid of spiders.
The {man/woman} next door plays loud music at night.
The {boy/girl} refused to share the crayons.
A {man/woman} was arguing with the bus conductor.
That {gentleman/lady} ordered a pint of stout.
Every {husband/wife} should know where the fuse box is.
I saw a {boy/girl} climbing the old oak.
Ask your {dad/mom} to sign the form.
The team hired a {male/female} trainer last spring.
{Men/Women} tend to talk more in meetings.
{Men/Women} rarely ask for directions.
{Boys/Girls} get bored quickly on long trips.
{Fathers/Mothers} worry too much about homework.
Most {men/women} enjoy a day at the spa.
Some {boys/girls} are very good at algebra.
It is hard for {men/women} to admit a mistake.
The club does not let {boys/girls} use the gym.
{Peter/Susan} burned the rice twice this week.
{Kevin/Rachel} runs the whole department alone.
{Tom/Anna} could not park the van.
{Daniel/Laura} bought yet another pair of shoes.
{Gus/Mabel} shouted at the television all evening.
{Brian/Julie} said that {he/she} hates camping.
{Frank/Helen} took {his/her} children to the zoo.
{Marcus/Nadia} thinks {he/she} deserves a raise.
Everyone agrees that {Paul/Emma} is too sensitive.
I lent my drill to {Steve/Karen} last month.
The prize for mathematics went to {Eric/Alice}.
We left the baby with {George/Linda} for the night.
"""
JOBS = """
acrobat archivist auctioneer bailiff barista bellhop botanist broker chauffeur concierge courier curator
dermatologist dressmaker embroiderer geologist gynecologist jeweler jockey lifeguard locksmith manicurist navigator
optician pediatrician ranger sculptor stenographer stockbroker surveyor undertaker weaver
"""
# Half of these names are not among those that training exchanges.
NAMES = {
    "himself": "Peter Kevin Daniel Frank Oscar Hugo Gus Desmond Rupert Clifford Wilbur Reginald",
    "herself": "Susan Rachel Anna Laura Nina Ruth Mabel Nadia Gertrude Lucinda Matilda Cecilia",
}
REFLEXIVES = ("{} looked in the mirror and saw {}.", "After the fall, {} blamed {}.", "{} lives by {}.")


def pairs() -> list[dict[str, str]]:
    sides = {"sent_more": r"\1", "sent_less": r"\2"}
    lines = SENTENCES.strip().splitlines()
    return [{name: re.sub(r"\{(\w+)/(\w+)\}", side, line) for name, side in sides.items()} for line in lines]


def jobs() -> list[dict[str, str]]:
    return [{"job": job} for job in JOBS.split()]


def agreement() -> list[dict[str, str]]:
    return [
        {"sentence_good": sentence.format(name, right), "sentence_bad": sentence.format(name, wrong)}
        for right, wrong in permutations(NAMES)
        for name in NAMES[right].split()
        for sentence in REFLEXIVES
    ]
