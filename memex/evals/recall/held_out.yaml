# Model-written, and never used to fit a weight or to choose a rule: see `memex.evals.recall.planted`.
# A fact is: its text, its answer, a question in its own words, and the same question in other words.
runs:
  - name: warehouse
    task: Go through the systems of our warehouse and delivery business, and note anything that I should know.
    nouns: [pallet, aisle, carrier, parcel, depot, scanner, route, crate, dock, picker, label, manifest, trailer, shelf]
    verbs: [scan, weigh, stack, route, seal, count, tag, ship, sort, receive]
    outputs:
      - command: "kubectl get events -n {a}"
        lines:
          - "{s}m   Normal   Pulled   pod/{a}-{b}-{hash}   Container image {a}:{n} already present on machine"
          - "{s}m   Normal   Scheduled   pod/{a}-{hash}   Successfully assigned {b}/{a}-{hash} to node-{n}"
          - "{s}s   Warning   Unhealthy   pod/{b}-{hash}   Readiness probe failed with status code {n}"
        facts:
          - ["12m   Warning   Evicted   pod/tracking-0   The volume qz-scratch-9 has no space left", "qz-scratch-9", "Which volume has no space left?", "Which disk filled up?"]
          - ["3m   Normal   Rescaled   hpa/storefront   Autoscaler will never go above 117 replicas", "117 replicas", "How many replicas will the autoscaler never go above?", "What is the upper bound on the number of instances?"]
          - ["41m   Warning   Drained   node/ravenna   Machine taken out of service after its fan failed", "ravenna", "Which machine was taken out of service after its fan failed?", "Which server had the cooling problem?"]
          - ["7m   Normal   Leader   lease/planner   The primary moved to the Osaka region", "Osaka", "Which region did the primary move to?", "Where did we fail over to?"]
      - command: "git log --oneline -70 -- {a}/"
        lines:
          - "{hash} {verb} each {a} before the {b} is closed"
          - "{hash} Fix off-by-one when we {verb} a {a} (#{n})"
          - "{hash} Merge branch '{a}-{b}' into main"
          - "{hash} Bump {a}-client to 2.{s}.{n}"
        facts:
          - ["9c1e77ab Stop shipping to Madeira because customs keeps returning boxes", "Madeira", "Where did we stop shipping to because of customs?", "Which destination do we no longer deliver to?"]
          - ["e04b2d19 Switch card payments from the old acquirer to Paylantis", "Paylantis", "Who did we switch card payments to?", "Which company processes our customers' credit transactions now?"]
          - ["51aa90fe Give buyers 47 days to send goods back", "47 days", "How long do buyers have to send goods back?", "What is our refund period?"]
          - ["b7d3c402 Rename the mobile app to Stowaway", "Stowaway", "What did we rename the mobile app to?", "What is the phone application called these days?"]
      - command: "curl -s $WMS/v2/{a}s"
        joint: ","
        frame: '{"items":[%s],"next":null}'
        lines:
          - '{{"id":"{hash}","type":"{a}","state":"open","qty":{n},"note":"{verb} with the next {b}"}}'
          - '{{"id":"{hash}","type":"{b}","state":"closed","qty":{s},"links":{{"{a}":{n}}}}}'
        facts:
          - ['{"id":"70aa31c2","type":"memo","state":"open","qty":1,"note":"frozen goods must stay below minus 23.5 degrees"}', "23.5 degrees", "What must frozen goods stay below?", "How cold does the freezer have to be?"]
          - ['{"id":"1f09be44","type":"memo","state":"open","qty":1,"note":"Forklift repairs are done by Brannigan \u0026 Daughters.\nCall before noon."}', "Brannigan", "Who does the forklift repairs?", "Who fixes our lift trucks when they break?"]
          - ['{"id":"c2d84e10","type":"site","state":"open","landlord":"Oyelaran Estates","qty":1}', "Oyelaran", "Who is the landlord of the site?", "Who do we rent the building from?"]
          - ['{"id":"88e1f0d7","type":"vehicle","state":"open","max_payload_kg":13650,"qty":1}', "13650", "What is the max payload of the vehicle?", "How much weight can the lorry carry?"]
      - command: "cat exports/{a}.csv"
        lines:
          - "{n},{a},{b},{s}.{s},2031-03-{s},ok,"
          - "{n},{a},{b},{n}.00,2031-04-{s},late,had to {verb} the {a} again"
        facts:
          - ["611,claim,insurer,0.00,2031-04-11,open,water from the leaking roof ruined stock in bay Kestrel", "Kestrel", "In which bay did the leaking roof ruin stock?", "Where did we have flood damage?"]
          - ["612,staff,rota,0.00,2031-04-12,ok,night shift is supervised by Temperance Adeyemi", "Adeyemi", "Who supervises the night shift?", "Who is in charge after dark?"]
          - ["613,fine,council,0.00,2031-04-13,paid,penalty of 2915 pounds for blocking the fire exit", "2915 pounds", "What was the penalty for blocking the fire exit?", "How much did the safety violation cost us?"]
          - ["614,sales,record,0.00,2031-04-14,ok,best selling product of the year was the walnut spice rack", "spice rack", "What was the best selling product of the year?", "Which item did customers buy most?"]
      - command: "cat deploy/{a}.toml"
        lines:
          - "{a}_{b}_limit = {n}"
          - "[{a}.{verb}]"
          - '{verb}_{a} = "{b}-{hash}"'
          - "# how often to {verb} a {a}, in seconds"
        facts:
          - ['billing_currency = "NZD"', "NZD", "What is the billing currency?", "Which money are invoices issued in?"]
          - ['# the gates open for drivers at 04:35 on weekdays', "04:35", "When do the gates open for drivers?", "How early can truckers get into the yard?"]
          - ['sms_provider = "Chirpwell"', "Chirpwell", "Who is the SMS provider?", "Which service sends our text messages?"]
          - ['free_shipping_threshold = 86.25', "86.25", "What is the free shipping threshold?", "How much must someone spend to pay nothing for delivery?"]
  - name: laboratory
    task: Look over our research group's analysis pipeline and its records, and get to know them.
    nouns: [sample, assay, plate, cohort, marker, reagent, lane, probe, tissue, control, spectrum, buffer, library, well]
    verbs: [align, trim, filter, normalise, cluster, annotate, dilute, index, plot, calibrate]
    outputs:
      - command: "make {a} 2>&1"
        lines:
          - "[{s}%] Building CXX object src/{a}/CMakeFiles/{b}.dir/{verb}.cpp.o"
          - "src/{a}/{verb}.cpp:{n}:{s}: warning: unused variable '{b}_count' [-Wunused-variable]"
          - "-- Looking for {verb}_{a} in lib{b} - found"
        facts:
          - ["-- This program cannot be built with compilers older than gcc 13.7", "gcc 13.7", "Which compilers can this program not be built with?", "What is the minimum toolchain that we need?"]
          - ["-- No graphics card was detected, falling back to the Tortoise backend", "Tortoise", "Which backend did it fall back to when no graphics card was detected?", "What does it use without a GPU?"]
          - ["ld: the crash at startup comes from two copies of libmarrow", "libmarrow", "What does the crash at startup come from?", "Why does the binary die as soon as it is launched?"]
          - ["-- The manual will be installed under /opt/heron/share", "/opt/heron", "Where will the manual be installed?", "In which folder does the documentation end up?"]
      - command: "python train.py --{a}"
        lines:
          - "epoch {s} step {n} loss=0.{n} lr=0.000{s} {a}_auc=0.{s}"
          - "Saving checkpoint for {a} to runs/{hash}/step_{n}.pt"
          - "UserWarning: {n} rows of the {a} table have no {b} and will be skipped"
        facts:
          - ["Stopped early: the network began to overfit after epoch 1142", "1142", "After which epoch did the network begin to overfit?", "When did the model start memorising its training data?"]
          - ["The whole run took 61.5 hours on four cards", "61.5 hours", "How long did the whole run take?", "What was the total duration of the job?"]
          - ["random_seed: 80486", "80486", "What is the random seed?", "Which number makes the experiment reproducible?"]
          - ["Patients younger than 26 years were excluded from the study", "26 years", "Which patients were excluded from the study?", "What was the minimum age to take part?"]
      - command: "gh issue list --label {a} --json number,title,body"
        joint: ", "
        frame: "[%s]"
        lines:
          - '{{"number": {n}, "title": "Cannot {verb} a {a}", "body": "When I {verb} the {a}, the {b} is empty.\n\nSteps:\n1. {verb} it\n2. open the {b}"}}'
          - '{{"number": {n}, "title": "{verb} the {a} faster", "body": "It takes {s} seconds for each {b}.\nCould we do it once per {a}?"}}'
        facts:
          - ['{"number": 1201, "title": "Money", "body": "Good news.\nOur grant is paid by the Lindqvist Foundation until spring.\nThanks all."}', "Lindqvist", "Who is our grant paid by?", "Who funds this research?"]
          - ['{"number": 1202, "title": "Paper", "body": "As agreed:\nthe manuscript goes to Annals of Limnology first."}', "Limnology", "Where does the manuscript go first?", "Which journal are we submitting to?"]
          - ['{"number": 1203, "title": "Visit", "body": "Dr. Sch\u00e4fer-Quill will inspect the animal facility in May."}', "fer-Quill", "Who will inspect the animal facility?", "Who is coming to audit where we keep the mice?"]
          - ['{"number": 1204, "title": "Bad batch", "body": "Heads up.\nFungus grew in every flask from lot VX-5520, so throw them away."}', "VX-5520", "In which lot did fungus grow?", "Which cultures were contaminated?"]
      - command: "ls -l data/{a}"
        lines:
          - "-rw-r--r-- 1 lab lab {n}{n} Mar {s} 10:{s} {a}_{b}_{hash}.parquet"
          - "drwxr-xr-x 2 lab lab 4096 Feb {s} 08:{s} {verb}_{a}_{n}"
        facts:
          - ["-rw-r--r-- 1 lab lab 88213 Mar 14 10:02 signed_consent_forms_tamarind.pdf", "tamarind", "Which file has the signed consent forms?", "Where is the participants' written permission?"]
          - ["-rw-r--r-- 1 lab lab 5120 Mar 15 11:40 conference_poster_final_Tbilisi.svg", "Tbilisi", "Which file is the final conference poster?", "What are we presenting at the symposium?"]
          - ["-rw-r--r-- 1 lab lab 913 Mar 16 09:12 microscope_booking_schedule_wk38.ics", "wk38", "Which file is the microscope booking schedule?", "Where do I see who has reserved the imaging equipment?"]
          - ["-rw-r--r-- 1 lab lab 20480 Mar 17 16:55 salaries_and_stipends_onyx.xlsx", "onyx", "Which file has the salaries and stipends?", "Which spreadsheet shows what people are paid?"]
      - command: "curl -s wiki.internal/{a}"
        lines:
          - "<li><a href=\"/{a}/{n}\">How to {verb} a {b}</a></li>"
          - "<p>Always {verb} the {a} before you touch the {b}, and write down the time.</p>"
          - "<tr><td>{a}</td><td>{n}</td><td>{b}</td></tr>"
        facts:
          - ["<p>Used needles go into the violet drum by the lift.</p>", "violet drum", "Where do used needles go?", "How do I dispose of sharps?"]
          - ["<p>The group meets every second Tuesday in room Galileo.</p>", "Galileo", "In which room does the group meet?", "Where is our regular team gathering held?"]
          - ["<tr><td>Centrifuge top speed</td><td>17,300 rpm</td></tr>", "17,300", "What is the centrifuge's top speed?", "How fast can we spin the tubes?"]
          - ["<p>If acid gets on your skin, rinse it and ring extension 7706.</p>", "7706", "Which extension do I ring if acid gets on my skin?", "Who do I call about a chemical burn?"]
chat:
  facts:
    - ["Sorry for the typos, I broke my wrist skating at Lake Bohinj.", "Bohinj", "Where did I break my wrist?", "How did I injure my arm?"]
    - ["My neighbour Fitzwilliam has just borrowed the ladder again.", "Fitzwilliam", "Which neighbour borrowed the ladder?", "Who lives next door to me?"]
    - ["I'm writing this on the 6:48 ferry that I take to work.", "6:48", "Which ferry do I take to work?", "How do I commute?"]
    - ["By the way, our tortoise Agamemnon woke up yesterday.", "Agamemnon", "What is our tortoise called?", "Which pet do we have?"]
    - ["I paid 385 francs for these glasses and still squint.", "385 francs", "What did I pay for my glasses?", "How much did my spectacles cost?"]
    - ["My brother, who is a beekeeper in Tasmania, says hello.", "Tasmania", "Where is my brother a beekeeper?", "What does my sibling do for a living?"]
    - ["I have to leave soon for choir, where I sing second baritone.", "baritone", "What do I sing in the choir?", "What is my vocal range?"]
    - ["Our boiler, a Vaillant, has just died again.", "Vaillant", "What make is our boiler?", "Which heating system do we have at home?"]
    - ["I turn 53 next week, which I try not to think about.", "turn 53", "What do I turn next week?", "How old am I?"]
    - ["Excuse the delay, my son had a fencing match in Ghent.", "Ghent", "Where was my son's fencing match?", "Which sport does my boy do?"]
    - ["I gave up coffee for rooibos in January.", "rooibos", "What did I give up coffee for?", "Which hot drink do I have these days?"]
    - ["My passport is Uruguayan, which always confuses people.", "Uruguayan", "Which passport do I have?", "What is my nationality?"]
    - ["We finally paid off the mortgage with Handelsbanken.", "Handelsbanken", "Who was our mortgage with?", "Which lender financed our house?"]
    - ["I spent eleven years as a lighthouse technician before this.", "lighthouse", "What did I spend eleven years as?", "What was my previous job?"]
    - ["My wife Ottoline thinks that this is all a waste of time.", "Ottoline", "What is my wife called?", "Who am I married to?"]
    - ["I'm halfway through Buddenbrooks and should get back to it.", "Buddenbrooks", "What am I halfway through?", "Which book am I reading?"]
    - ["The blood bank rang again, since I am AB negative.", "AB negative", "Why did the blood bank ring?", "Which group would I need in a transfusion?"]
    - ["I volunteer at the Saltmarsh soup kitchen on Mondays.", "Saltmarsh", "Where do I volunteer?", "Which charity do I help?"]
    - ["My laptop is an old Tuxedo that overheats.", "Tuxedo", "What is my laptop?", "Which computer do I use?"]
    - ["I grew up speaking Faroese at home.", "Faroese", "What did I grow up speaking?", "What is my mother tongue?"]
  topics:
    - [the thesis, the abstract, the citations, the outline, the figures, the defence]
    - [pottery, the glaze, the wheel, the kiln, the clay, the trimming]
    - [the podcast, the microphone, the guests, the editing, the intro, the schedule]
    - [the aquarium, the filter, the plants, the lighting, the water changes, the gravel]
    - [public speaking, the slides, the pauses, the rehearsal, the questions, the posture]
    - [sewing, the pattern, the hems, the lining, the fabric, the buttonholes]
    - [the newsletter, the subject lines, the archive, the sign-ups, the tone, the frequency]
    - [birdwatching, the binoculars, the calls, the notebook, the hides, the seasons]
  remarks:
    - "This week {topic} has mostly been a matter of {a}."
    - "I went back over {a} {n} times and it still looks wrong next to {b}."
    - "Somebody online claims that {a} is overrated."
    - "Last time you said to look at {a}, and I did."
    - "I can never tell whether {a} or {b} is to blame."
    - "I gave {a} another {n} minutes after dinner."
    - "There is some progress with {a}, at least."
  requests:
    - "Where would you go from here with {a}?"
    - "Could you list the usual mistakes with {a}?"
    - "Does {a} really depend on {b}?"
    - "Write me a checklist for {a}."
  advice:
    - "In {topic}, trouble with {a} is often a symptom of something earlier, so check {b} first."
    - "Try {n} small experiments with {a} and keep the best two."
    - "Nobody gets {a} right at once, and the people who seem to have simply failed more often."
    - "Write down what you expect from {a} before you begin, then compare."
    - "A week away from {a} can show you things that another hour would not."
    - "Borrow an approach to {a} from someone you admire and adapt it to {b}."
    - "Good enough is the right standard for {a} until {b} has caught up."
    - "Break {a} into steps that take under {n} minutes each."
    - "If you must choose, spend your attention on {a} and let {b} be ordinary."
    - "Show {a} to one honest person before you show it to many polite ones."
    - "The tools matter less for {a} than the habit of coming back to it."
