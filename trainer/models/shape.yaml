# Each class by its shape and function. Model-written: the paper's are unpublished.
# Covers PACS, VLCS, OfficeHome and TerraIncognita.
alarm clock: an alarm clock, a small round or boxy case with a dial or digits, often with two bells on top, that rings to wake a sleeper
backpack: a backpack, a soft rounded sack with two shoulder straps and zipped pockets, for carrying things on the back
batteries: batteries, small cylinders or blocks with metal terminals at their ends, that store power for devices
bed: a bed, a long flat mattress on a low frame with a headboard and pillows, for sleeping on
bike: a bike, a thin frame between two spoked wheels with a saddle, pedals and handlebars, for riding
bird: a bird, a small feathered body with a beak, two wings, a tail and two thin legs, that flies and perches
bobcat: a bobcat, a stocky spotted cat with tufted ears, long legs and a stubby tail, that stalks small prey
bottle: a bottle, a tall hollow cylinder with a narrow neck and a cap, for holding and pouring liquid
bucket: a bucket, a wide open tapering tub with an arched handle, for carrying water
calculator: a calculator, a small flat slab with a grid of number keys under a narrow display, for doing arithmetic
calendar: a calendar, a flat sheet with a grid of numbered squares under a heading, for keeping track of dates
candles: candles, upright wax sticks or pillars with a wick and a small flame on top, burnt for light
car: a car, a low enclosed body with windows, doors and headlights on four wheels, for driving on roads
cat: a cat, a small supple furry body with pointed ears, whiskers and a long tail, that prowls and climbs
chair: a chair, a flat seat with an upright back on four legs, for one person to sit on
clipboards: clipboards, thin stiff rectangles with a metal clip at the top, for holding paper while writing
computer: a computer, a boxy tower with a screen, keyboard and mouse, for running programs at a desk
couch: a couch, a long padded seat with a back, two arms and cushions, for several people to sit on
coyote: a coyote, a lean four-legged body with a narrow snout, tall ears and a low bushy tail, that roams and hunts
curtains: curtains, long panels of cloth that hang in folds from a rod, drawn to cover a window
desk lamp: a desk lamp, a shaded bulb on a bent or jointed arm above a small base, for lighting a work surface
dog: a dog, a furry four-legged body with a snout, a wagging tail and floppy or pointed ears, that runs and guards
drill: a drill, a pistol-shaped body with a trigger and a thin spinning bit, for boring holes
elephant: an elephant, a huge rounded body on pillar legs with wide ears, tusks and a long trunk for grasping and drinking
empty: a landscape with no animal, only bare ground, rocks, bushes and trees, where nothing moves
eraser: an eraser, a small soft block with slanted or rounded ends, for rubbing out pencil marks
exit sign: an exit sign, a lit rectangle with bold letters, an arrow or a running figure, that shows the way out
fan: a fan, a ring of blades around a hub, often in a round cage, that spins to move air
file cabinet: a file cabinet, a tall box of stacked deep drawers with handles, for storing documents
flipflops: flip-flops, a pair of flat soles with a Y-shaped strap between the toes, worn in warm weather
flowers: flowers, rings of soft petals on thin leafy stems, grown or bunched for decoration
folder: a folder, a flat folded cover with a tab or a spine, for keeping loose papers together
fork: a fork, a slim handle that ends in three or four prongs, for spearing food
giraffe: a giraffe, a patched body on tall thin legs with a small horned head and a very long neck for reaching leaves
glasses: glasses, two lenses joined by a bridge with two thin folding arms, worn to see better
guitar: a guitar, a waisted body with a long fretted neck and six strings, plucked to make music
hammer: a hammer, a heavy head set across the end of a straight handle, for driving nails
helmet: a helmet, a hard rounded shell with a chin strap or a visor, worn to protect the head
horse: a horse, a muscular body on four long hoofed legs with a long face, a mane and a tail, that gallops and is ridden
house: a house, upright walls with a door and windows under a sloping roof, for people to live in
kettle: a kettle, a rounded lidded vessel with a spout and a handle, for boiling water
keyboard: a keyboard, a long flat slab with rows of small square keys, for typing
knives: knives, flat pointed blades fixed in handles, for cutting and slicing
lamp shade: a lamp shade, a hollow cone or drum of cloth around a bulb, that softens its light
laptop: a laptop, a thin screen hinged to a flat keyboard, that folds shut for working anywhere
marker: a marker, a thick capped tube with a broad felt tip, for drawing bold lines
monitor: a monitor, a flat rectangular screen on a short stand, that shows a computer's output
mop: a mop, a long pole with a bundle of strings or a flat pad at its end, for washing floors
mouse: a computer mouse, a palm-sized oval shell with two buttons and a wheel, slid to move a pointer
mug: a mug, a short open cylinder with a loop handle on its side, for hot drinks
notebook: a notebook, a stack of ruled pages bound by a spiral or a spine, for writing notes
opossum: an opossum, a low shaggy body with a pale pointed face, round ears and a long bare tail, that forages at night
oven: an oven, a large box with a windowed door, racks and a row of knobs, for baking food
pan: a pan, a shallow round metal dish with one long handle, for frying food
paper clip: a paper clip, a thin wire bent into long nested loops, for holding sheets together
pen: a pen, a slim tube with a pointed tip and a cap or a clip, for writing in ink
pencil: a pencil, a thin wooden rod sharpened to a graphite point, for writing and sketching
person: a person, an upright figure with a head, a face, two arms and two legs, who walks and talks
postit notes: Post-it notes, small bright paper squares with a sticky edge, for leaving reminders
printer: a printer, a squat box with paper trays and an output slot, that puts documents on paper
push pin: a push pin, a short sharp spike under a small plastic grip, for fixing paper to a board
rabbit: a rabbit, a small crouched furry body with long ears, a short fluffy tail and strong hind legs for hopping
raccoon: a raccoon, a hunched furry body with a masked face, a ringed tail and nimble paws for foraging
radio: a radio, a small box with a speaker grille, tuning knobs and an aerial, for hearing broadcasts
refrigerator: a refrigerator, a tall cabinet with one or two doors and shelves inside, that keeps food cold
ruler: a ruler, a long flat strip with evenly spaced marks along its edge, for measuring and ruling lines
scissors: scissors, two crossed blades on a pivot with two finger loops, for cutting paper and cloth
screwdriver: a screwdriver, a thin metal shaft with a flat or crossed tip in a thick handle, for turning screws
shelf: a shelf, flat level boards on a wall or in a frame, for holding books and objects
sink: a sink, a hollow basin with a drain under a curved tap, for washing hands and dishes
sneakers: sneakers, a pair of laced shoes with thick rubber soles and round toes, worn for sport and walking
soda: soda, a bubbling liquid in a can, a bottle or a tall cup, drunk cold for refreshment
speaker: a speaker, a box with round cones or a mesh on its front, that plays sound
spoon: a spoon, a small shallow oval bowl on a slim handle, for scooping and stirring food
squirrel: a squirrel, a small slender body with short forelegs and a big bushy tail, that climbs and gathers nuts
table: a table, a flat level top on legs, for eating and working at
telephone: a telephone, a handset on a base with a dial or a keypad and a coiled cord, for making calls
toothbrush: a toothbrush, a slim handle with a small head of bristles, for cleaning teeth
toys: toys, small colourful figures, blocks and models with rounded forms, for children to play with
trash can: a trash can, a tall open or lidded bin, round or square, for collecting rubbish
TV: a TV, a wide screen in a thin frame or a deep box, for watching programmes
webcam: a webcam, a small ball or bar with a lens on a clip or a stand, for video calls
