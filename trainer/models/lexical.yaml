# Each class by its other names and the categories above it. Model-written: the paper's are unpublished.
# Covers PACS, VLCS, OfficeHome and TerraIncognita.
alarm clock: an alarm clock, a kind of clock; a timepiece and household device
backpack: a backpack, also called a rucksack or knapsack; a kind of bag and luggage
batteries: batteries, also called cells; a kind of power source and electrical component
bed: a bed, a piece of bedroom furniture, related to a cot and a bunk
bike: a bike, also called a bicycle or cycle; a kind of wheeled vehicle
bird: a bird, a feathered egg-laying vertebrate; an animal of the class Aves
bobcat: a bobcat, also called a bay lynx; a wild feline, a carnivorous mammal
bottle: a bottle, a kind of vessel and container, related to a flask
bucket: a bucket, also called a pail; a kind of vessel and container
calculator: a calculator, a kind of calculating machine; an electronic office device
calendar: a calendar, a table of days and months, related to a planner and an almanac
candles: candles, also called tapers; a kind of lamp and source of light
car: a car, also called an automobile; a kind of motor vehicle
cat: a cat, also called a house cat; a domesticated feline, a carnivorous mammal
chair: a chair, a kind of seat; a piece of furniture
clipboards: clipboards, a kind of writing board; office stationery
computer: a computer, also called a PC; a kind of electronic machine for processing data
couch: a couch, also called a sofa or settee; a kind of seat, upholstered furniture
coyote: a coyote, also called a prairie wolf; a wild canine, a carnivorous mammal
curtains: curtains, also called drapes; a kind of window covering and furnishing
desk lamp: a desk lamp, also called a reading lamp; a kind of light fixture
dog: a dog, also called a hound; a domesticated canine, a carnivorous mammal
drill: a drill, a kind of power tool, related to an auger
elephant: an elephant, a pachyderm; a large herbivorous mammal of the order Proboscidea
empty: a landscape with no animal; empty terrain, a kind of outdoor scene
eraser: an eraser, also called a rubber; a kind of stationery
exit sign: an exit sign, a kind of safety sign; a public notice
fan: a fan, also called a ventilator; a kind of cooling appliance
file cabinet: a file cabinet, also called a filing cabinet; a kind of office furniture
flipflops: flip-flops, also called thongs; a kind of sandal, footwear
flowers: flowers, also called blossoms or blooms; parts of flowering plants
folder: a folder, also called a file or binder; a kind of stationery
fork: a fork, a kind of cutlery; an eating utensil
giraffe: a giraffe, a ruminant; a hoofed African mammal related to the okapi
glasses: glasses, also called spectacles; a kind of eyewear, an optical instrument
guitar: a guitar, a kind of stringed instrument, related to the lute
hammer: a hammer, a kind of hand tool, related to a mallet
helmet: a helmet, a kind of protective headgear, related to a hard hat
horse: a horse, also called a steed; a domesticated equine, a hoofed mammal
house: a house, also called a home or dwelling; a kind of building
kettle: a kettle, also called a teakettle; a kind of pot, kitchenware
keyboard: a keyboard, a kind of input device; a computer peripheral
knives: knives, a kind of edged tool; cutlery
lamp shade: a lamp shade, a kind of cover for a light; a home furnishing
laptop: a laptop, also called a notebook computer; a kind of portable computer
marker: a marker, also called a felt-tip; a kind of pen, a writing implement
monitor: a monitor, also called a display; a kind of output device, a computer peripheral
mop: a mop, also called a swab; a kind of cleaning implement
mouse: a computer mouse, a kind of pointing device; a computer peripheral
mug: a mug, a kind of cup; a drinking vessel
notebook: a notebook, also called a notepad; a kind of book, stationery
opossum: an opossum, also called a possum; a nocturnal American marsupial, a mammal
oven: an oven, a kind of kitchen appliance, related to a stove
pan: a pan, also called a skillet; a kind of cookware
paper clip: a paper clip, a kind of fastener; office stationery
pen: a pen, such as a ballpoint; a kind of writing implement
pencil: a pencil, a kind of writing and drawing implement; stationery
person: a person, also called a human being; a hominid, a primate
postit notes: Post-it notes, also called sticky notes; a kind of notepaper, stationery
printer: a printer, a kind of output device; an office machine
push pin: a push pin, also called a thumbtack; a kind of fastener
rabbit: a rabbit, also called a bunny or cottontail; a lagomorph, a herbivorous mammal
raccoon: a raccoon, a procyonid; a nocturnal omnivorous North American mammal
radio: a radio, also called a wireless; a kind of receiver, an audio device
refrigerator: a refrigerator, also called a fridge; a kind of kitchen appliance
ruler: a ruler, also called a straightedge; a kind of measuring instrument
scissors: scissors, also called shears; a kind of edged hand tool
screwdriver: a screwdriver, a kind of hand tool, related to a wrench
shelf: a shelf, a kind of storage furniture, related to a rack and a bookcase
sink: a sink, also called a washbasin; a kind of plumbing fixture
sneakers: sneakers, also called trainers; a kind of shoe, footwear
soda: soda, also called pop or a soft drink; a kind of carbonated beverage
speaker: a speaker, also called a loudspeaker; a kind of audio equipment
spoon: a spoon, a kind of cutlery; an eating utensil
squirrel: a squirrel, a rodent; a small mammal related to the chipmunk
table: a table, a piece of furniture, related to a desk
telephone: a telephone, also called a phone; a kind of communication device
toothbrush: a toothbrush, a kind of brush; a toiletry
toys: toys, also called playthings, such as dolls, blocks and stuffed animals
trash can: a trash can, also called a dustbin or wastebasket; a kind of container
TV: a TV, also called a television; a kind of receiver, a home electronic appliance
webcam: a webcam, also called a web camera; a kind of digital camera, a computer peripheral
