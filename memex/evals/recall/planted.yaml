# Model-written. A fact is: the sentence, its answer, a question in its own words, and a paraphrase.
chat:
  facts:
    - ["My dentist is Dr. Okonkwo-Reyes.", "Okonkwo-Reyes", "Who is my dentist?", "Who looks after my teeth?"]
    - ["The code for my bike lock is 7319.", "7319", "What is the code for my bike lock?", "Which combination opens my bicycle's padlock?"]
    - ["I am allergic to macadamia nuts.", "macadamia", "What am I allergic to?", "Which food gives me a bad reaction?"]
    - ["My sister lives in Trondheim now.", "Trondheim", "Where does my sister live?", "Which city is my sibling based in?"]
    - ["We named the puppy Barnaby.", "Barnaby", "What did we name the puppy?", "What is our dog called?"]
    - ["My flight leaves from gate K47.", "K47", "Which gate does my flight leave from?", "Where do I board the plane?"]
    - ["The rent went up to 1,435 euros.", "1,435", "What did the rent go up to?", "How much does the landlord charge for the flat?"]
    - ["I drive a green Skoda Octavia.", "Skoda", "What do I drive?", "Which car is mine?"]
    - ["Our wedding anniversary is on 19 October.", "19 October", "When is our wedding anniversary?", "On which date did we get married?"]
    - ["My manager is called Priyanka Desrosiers.", "Desrosiers", "What is my manager called?", "Who is my boss?"]
    - ["The spare key is under the terracotta frog.", "terracotta frog", "Where is the spare key?", "How can I unlock the door if I'm locked out?"]
    - ["I studied oceanography at university.", "oceanography", "What did I study at university?", "What is my degree in?"]
    - ["My daughter plays the bassoon.", "bassoon", "What does my daughter play?", "Which instrument is my child learning?"]
    - ["The doctor put me on 40 mg of atorvastatin.", "atorvastatin", "What did the doctor put me on?", "Which medication was I prescribed?"]
    - ["My favourite film is The Umbrellas of Cherbourg.", "Cherbourg", "What is my favourite film?", "Which movie do I love most?"]
    - ["I finished the marathon in 3:52:17.", "3:52:17", "How fast did I finish the marathon?", "What was my time in the long-distance race?"]
    - ["The wifi network at the cabin is PineMarten5.", "PineMarten5", "What is the wifi network at the cabin?", "How do I get on the internet at the cottage?"]
    - ["My grandmother was born in Valparaiso.", "Valparaiso", "Where was my grandmother born?", "Which town does my grandma come from?"]
    - ["I wear size 44.5 shoes.", "44.5", "What size shoes do I wear?", "How big should my sneakers be?"]
    - ["We booked the Hotel Mirabeau for the holiday.", "Mirabeau", "Which hotel did we book?", "Where are we staying on vacation?"]
  topics:
    - [the vegetable garden, the compost, the seedlings, the watering, the raised beds, the mulch]
    - [baking bread, the starter, the flour, the proofing, the crust, the oven]
    - [the team's roadmap, the milestones, the estimates, the backlog, the staffing, the review]
    - [learning Spanish, the verbs, the vocabulary, the listening practice, the accent, the grammar]
    - [repainting the kitchen, the primer, the cabinets, the colour, the sanding, the trim]
    - [the family budget, the savings, the groceries, the insurance, the subscriptions, the taxes]
    - [street photography, the lens, the exposure, the framing, the editing, the light]
    - [the short story, the opening, the dialogue, the narrator, the ending, the pacing]
    - [strength training, the warm-up, the squats, the rest days, the grip, the stretching]
    - [chess, the openings, the endgames, the tactics, the clock, the analysis]
    - [the camping trip, the tent, the route, the stove, the weather, the packing]
    - [the website, the layout, the hosting, the fonts, the navigation, the images]
  remarks:
    - "I spent about {n} minutes on {topic} today, mostly on {a}."
    - "It seems to me that {a} matters more than {b} at this stage."
    - "A friend thinks that I worry too much about {a}."
    - "So far {a} has gone better than I expected, and {b} a little worse."
    - "I read an article on {topic} that made {a} sound easy."
    - "Thanks, that helps with {a}."
    - "I tried another approach to {a} and it took {n} attempts."
    - "Honestly, {a} is the part of {topic} that I enjoy least."
    - "I have {n} days left to sort out {a}."
    - "My notes on {a} are a mess, and those on {b} are not much better."
  requests:
    - "What would you do about {a}?"
    - "Can you explain how {a} affects {b}?"
    - "Give me a simple plan for {a}."
    - "Is it a mistake to leave {a} until later?"
    - "How do people usually get better at {topic}?"
    - "Should I start with {a} or with {b}?"
  advice:
    - "With {topic}, it usually pays to settle {a} before you turn to {b}, since one depends on the other."
    - "Set aside {n} minutes for {a} and stop when the time is up, even if it feels unfinished."
    - "Many people overrate {a} at first and only later notice how much {b} was doing for them."
    - "Keep a short record of {a}, so that you can tell real progress from a lucky day."
    - "If {a} keeps going wrong, change one thing at a time and watch what happens to {b}."
    - "There is no single right answer for {a}, but a steady routine beats a burst of effort."
    - "After about {n} tries, {a} should begin to feel natural rather than forced."
    - "It can help to ask someone with more experience of {topic} to look over {a} with you."
    - "Do not let {a} hold up everything else, because a rough version is enough to move on."
    - "A common trap is to spend money on {a} when patience with {b} would do more."
    - "Think of {a} as the foundation and of {b} as something that you can refine later."
    - "When you are tired, choose the easiest part of {topic} and leave {a} for the morning."
    - "Compare two versions of {a} side by side, and keep whichever makes {b} simpler."
    - "You are further along with {topic} than you think, and {a} will follow in time."
agent:
  task: Audit the services in this repository and tell me what is wrong with them.
  facts:
    - ["NOTE: the staging database listens on port 6543", "port 6543", "Which port does the staging database listen on?", "Where do I connect to reach the pre-production DB?"]
    - ["WARNING: the TLS certificate expires on 2031-04-09", "2031-04-09", "When does the TLS certificate expire?", "How long is our HTTPS cert still valid?"]
    - ["The on-call engineer this week is Ingrid Halvorsen", "Halvorsen", "Who is the on-call engineer this week?", "Who should be paged if there is an incident?"]
    - ["Nightly backups are written to the bucket frost-archive-77", "frost-archive-77", "Which bucket are nightly backups written to?", "Where are the daily snapshots stored?"]
    - ["ERROR: the memory leak was traced to ThumbnailPool", "ThumbnailPool", "What was the memory leak traced to?", "Which component keeps eating RAM?"]
    - ["# Uploads larger than 1740 MB are rejected by the gateway", "1740 MB", "Which uploads are rejected by the gateway?", "What is the maximum file size that a user can send?"]
    - ["The feature flag for the new checkout is velvet_otter", "velvet_otter", "What is the feature flag for the new checkout?", "Which toggle turns on the redesigned purchase flow?"]
    - ["Rollback completed: production now runs release 8.31.4", "8.31.4", "Which release does production run after the rollback?", "What version is live since we reverted?"]
    - ["The vendor throttles us at 2750 requests per minute", "2750 requests", "At how many requests per minute does the vendor throttle us?", "What is the third party's rate limit?"]
    - ["DEPRECATED: support for Python 3.9 ends with milestone Juniper", "Juniper", "When does support for Python 3.9 end?", "When do we drop the old interpreter version?"]
    - ["The primary data centre is located in Reykjavik", "Reykjavik", "Where is the primary data centre located?", "In which city are our main servers hosted?"]
    - ["Root cause of the outage: a full disk on host heron-12", "heron-12", "What was the root cause of the outage?", "Why did the site go down?"]
    - ["Audit logs are retained for 2557 days", "2557 days", "How long are audit logs retained?", "How long do we keep compliance records?"]
    - ["This project is distributed under the EUPL-1.2 licence", "EUPL-1.2", "Under which licence is this project distributed?", "What are the open source terms for reusing the code?"]
    - ["The slowest query is the join on ledger_postings", "ledger_postings", "What is the slowest query?", "Which SQL statement is the performance bottleneck?"]
    - ["Idle users are logged out after 1380 seconds", "1380 seconds", "When are idle users logged out?", "What is the inactivity timeout?"]
    - ["The monthly cloud bill came to 18,402 dollars", "18,402", "What did the monthly cloud bill come to?", "How much do we spend on hosting?"]
    - ["Outgoing mail is relayed through pigeon.example.net", "pigeon.example.net", "What is outgoing mail relayed through?", "Which SMTP server sends our emails?"]
    - ["Passwords are hashed with scrypt at cost 32768", "scrypt", "What are passwords hashed with?", "Which algorithm protects stored login credentials?"]
    - ["The maintenance window is Thursday at 03:07 UTC", "Thursday", "When is the maintenance window?", "When is planned downtime allowed?"]
  nouns: [account, batch, cache, cart, client, config, event, export, invoice, job, order, queue, report, request, schema, session, shard, token, user, worker]
  verbs: [load, save, check, merge, parse, render, update, delete, fetch, validate]
  commands:
    - - "tail -n 120 logs/{a}.log"
      - "2030-01-12T09:{s}:{s}Z INFO {a}-{n} finished {verb} of {b} {hash} in {n} ms"
      - "2030-01-12T09:{s}:{s}Z DEBUG {a} pool has {n} idle and {s} busy connections"
      - "2030-01-12T09:{s}:{s}Z WARN could not {verb} the {a} for this {b}, will try again in {s} s"
    - - "pytest -v tests/{a}"
      - "tests/{a}/test_{b}.py::test_{verb}_{a}_with_{b}[{n}] PASSED [ {s}%]"
      - "tests/{a}/test_{b}.py::test_{verb}_{b}_twice[{hash}] SKIPPED (needs a {a})"
    - - "cat src/{a}.py"
      - "def {verb}_{a}({b}_id: int, limit: int = {n}) -> list[dict]:"
      - "    {a} = store.{verb}_{b}({b}_id, timeout={s}, retries={n})"
      - "    # We {verb} the {a} first so that the {b} is never stale."
      - "    return [item for item in {a}.{b}s if item.size > {n}]"
    - - "curl -s localhost/api/{a}s"
      - '{{"id": "{hash}", "kind": "{a}", "parent": "{b}-{n}", "action": "{verb}"}},'
runs:
  - name: clinic
    task: Get to know the software of our chain of veterinary clinics.
    nouns: [visit, owner, vaccine, kennel, reminder, surgery, invoice, vet, chart, slot, branch, referral]
    verbs: [book, cancel, print, archive, send, import, confirm, merge]
    outputs:
      - command: "journalctl -u {a} --since today"
        lines:
          - "Jun {s} 11:{s}:{s} host{n} {a}d[{n}]: accepted connection from 10.0.{s}.{n} for {b} {hash}"
          - "Jun {s} 11:{s}:{s} host{n} {a}d[{n}]: asked to {verb} the {b}, and it was done in {n}ms"
          - "Jun {s} 11:{s}:{s} host{n} systemd[1]: Started {verb} timer for the {a} service."
        facts:
          - ["Jun 12 11:40:02 host7 kernel: the clock is running 94 seconds behind the time server", "94 seconds", "How far behind the time server is the clock?", "How bad is the drift on that box?"]
          - ["Jun 12 11:41:17 host7 sshd[81]: somebody in Paramaribo keeps guessing the root password", "Paramaribo", "Where is somebody guessing the root password from?", "Where did the break-in attempts originate?"]
          - ["Jun 12 11:44:50 host2 ups[9]: mains power was lost, and the battery lasts another 3.75 hours", "3.75 hours", "How long does the battery last?", "How long can we survive an electricity outage?"]
          - ["Jun 12 11:47:31 host3 cupsd[4]: printer Gutenberg2 has run out of toner", "Gutenberg2", "Which printer has run out of toner?", "Which device needs a new ink cartridge?"]
          - ["Jun 12 11:49:08 host3 cron[5]: old x-ray pictures are erased after 2555 days", "2555 days", "When are old x-ray pictures erased?", "What is the retention period for radiographs?"]
      - command: "npm install --workspace {a}"
        lines:
          - "npm http fetch GET 200 /{a}-{verb}/-/{a}-{verb}-1.{s}.{n}.tgz {n}ms (cache hit)"
          - "npm warn deprecated {b}-{verb}@0.{s}.1: use {a}-{b} instead"
        facts:
          - ["npm warn audit quillpad allows attackers to run arbitrary code", "quillpad", "Which package allows attackers to run arbitrary code?", "Which dependency has a security hole?"]
          - ["npm notice the calendar widget is free only for teams of up to 14 people", "14 people", "For which teams is the calendar widget free?", "When do we have to start paying for the date picker?"]
          - ["npm warn the author of leftfold has abandoned it and seeks a successor", "leftfold", "Which package has its author abandoned?", "Which library is no longer maintained?"]
          - ["npm notice this bundle weighs 19.4 MB, mostly fonts", "19.4 MB", "How much does the bundle weigh?", "How big is the JavaScript that browsers download?"]
          - ["npm error translations are missing for Icelandic", "Icelandic", "Which translations are missing?", "Which language has not been localised?"]
      - command: "crm export {a} --json"
        joint: ", "
        frame: '{"rows": [%s]}'
        lines:
          - '{{"key": "{hash}", "table": "{a}", "op": "{verb}", "by": "user{n}", "text": "{verb} the {b} for this {a}"}}'
          - '{{"key": "{hash}", "table": "{b}", "count": {n}, "tags": ["{a}", "{verb}"]}}'
        facts:
          - ['{"key": "a1", "table": "note", "text": "Reception:\nthe parrot Ptolemy bites anyone in a hat."}', "Ptolemy", "Which parrot bites?", "Which bird is aggressive?"]
          - ['{"key": "a2", "table": "supplier", "bandages_from": "Gauzeworks", "count": 1}', "Gauzeworks", "Who are the bandages from?", "Where do we buy wound dressings?"]
          - ['{"key": "a3", "table": "price", "emergency_callout_fee": 212.5, "count": 1}', "212.5", "What is the emergency callout fee?", "How much do we charge for an urgent home visit?"]
          - ['{"key": "a4", "table": "note", "text": "Our accountant is Zo\u00eb Marchetti.\nShe works on Fridays."}', "Marchetti", "Who is our accountant?", "Who does the bookkeeping and taxes?"]
          - ['{"key": "a5", "table": "note", "text": "The Whitby branch shuts for good at Easter"}', "Whitby", "Which branch shuts for good?", "Which location is closing permanently?"]
      - command: "psql -c 'select * from {a}s'"
        lines:
          - " {n} | {a} | {b}_{hash} | 2029-11-{s} | t"
          - " {n} | {b} | {verb} {a} | 2029-12-{s} | f"
        facts:
          - [" 4 | policy | dogs must fast for 11 hours before an operation | 2029-11-02 | t", "11 hours", "How long must dogs fast before an operation?", "When should a puppy stop eating ahead of anaesthesia?"]
          - [" 5 | policy | pensioners get 17.5 percent off | 2029-11-03 | t", "17.5 percent", "What do pensioners get off?", "What is the senior discount?"]
          - [" 6 | asset | the ambulance is insured with Corvid Mutual | 2029-11-04 | t", "Corvid", "Who is the ambulance insured with?", "Who covers our van if it crashes?"]
          - [" 7 | staff | nurse Bartholomew leaves at the end of the month | 2029-11-05 | t", "Bartholomew", "Which nurse leaves at the end of the month?", "Who has resigned?"]
          - [" 8 | survey | most complaints are about parking on Sycamore Row | 2029-11-06 | t", "Sycamore", "What are most complaints about?", "Why are clients unhappy?"]
  - name: game studio
    task: Study how our game is built and released.
    nouns: [sprite, level, shader, quest, enemy, texture, lobby, sound, mesh, menu, weapon, terrain]
    verbs: [bake, pack, compile, stream, spawn, compress, preload, blend]
    outputs:
      - command: "cargo test -p {a}"
        lines:
          - "test {a}::{verb}s_a_{b}_{n} ... ok"
          - "   Compiling {a}-{b} v0.{s}.{n}"
          - "warning: function `{verb}_{b}` is never used"
        facts:
          - ["note: saved games from before patch Nettle can no longer be loaded", "Nettle", "Which saved games can no longer be loaded?", "Which update broke backward compatibility for players' progress?"]
          - ["note: the test harbour_storm fails about one time in five for no reason", "harbour_storm", "Which test fails for no reason?", "Which check is flaky?"]
          - ["note: the frame rate drops to 23.8 in the swamp", "23.8", "What does the frame rate drop to in the swamp?", "How slow does rendering get at its worst?"]
          - ["note: only 58.3% of the lines are exercised by tests", "58.3%", "How many of the lines are exercised by tests?", "What is our code coverage?"]
          - ["note: the controller does not vibrate on Steamdeck", "Steamdeck", "Where does the controller not vibrate?", "On which platform is gamepad rumble broken?"]
      - command: "cat config/{a}.yaml"
        lines:
          - "{a}_{verb}: {n}"
          - "  - name: {b}-{hash}"
          - "    {verb}_{b}s: true"
        facts:
          - ["max_players_per_match: 1024", "1024", "What is the max players per match?", "How many people can join one round?"]
          - ["composer: Ilse Vandermolen", "Vandermolen", "Who is the composer?", "Who wrote the music?"]
          - ["age_rating: PEGI-16", "PEGI-16", "What is the age rating?", "Is it suitable for children?"]
          - ["# cheaters are banned for 45 weeks", "45 weeks", "How long are cheaters banned for?", "What is the punishment for using hacks?"]
          - ["launch_date: 2032-10-06", "2032-10-06", "What is the launch date?", "When does it go on sale?"]
      - command: "grep -rn {a} docs/"
        lines:
          - "docs/{a}.md:{n}:To {verb} a {a}, open the {b} panel and press the button."
          - "docs/{b}.md:{n}:Each {a} belongs to one {b}, which has to {verb} it."
          - "docs/api/{a}.md:{n}:| `{verb}_{b}` | {n} | optional |"
        facts:
          - ["docs/story.md:3:The villain turns out to be the heroine's uncle Mordecai.", "Mordecai", "Who does the villain turn out to be?", "Who is the main antagonist?"]
          - ["docs/legal.md:8:The publisher keeps 32.5% of every sale.", "32.5%", "What does the publisher keep of every sale?", "How is the revenue split?"]
          - ["docs/team.md:2:Voices are recorded at a studio in Ljubljana.", "Ljubljana", "Where are voices recorded?", "Where do the actors perform their dialogue?"]
          - ["docs/access.md:5:People who cannot tell red from green should pick the Dusk palette.", "Dusk", "Which palette should people pick who cannot tell red from green?", "What do we offer for colour blindness?"]
          - ["docs/help.md:9:Angry customers are handed to Perpetua.", "Perpetua", "Who are angry customers handed to?", "Who deals with support escalations?"]
      - command: "find assets/{a} -type f"
        lines:
          - "assets/{a}/{b}_{n}/{verb}ed_{hash}.bin"
          - "assets/{a}/{b}/{a}_{s}.png"
        facts:
          - ["assets/promo/teaser_trailer_marigold.mp4", "marigold", "Which file is the teaser trailer?", "Where is the advertising video?"]
          - ["assets/legal/office_lease_agreement_basalt.pdf", "basalt", "Which file is the office lease agreement?", "Where is the rental contract for our workplace?"]
          - ["assets/art/company_logo_quince.svg", "quince", "Which file is the company logo?", "Where is our brand's emblem?"]
          - ["assets/hr/holiday_calendar_osprey.ods", "osprey", "Which file is the holiday calendar?", "Where can I see who is on vacation?"]
          - ["assets/maps/final_boss_arena_cinder.tmx", "cinder", "Which file is the final boss arena?", "Where does the last fight take place?"]
chinese:
  facts:
    - ["我的牙医姓欧阳，诊所在梧桐路。", "梧桐路", "我的牙医的诊所在哪里？"]
    - ["我自行车锁的密码是7319。", "7319", "我自行车锁的密码是多少"]
    - ["我对芒果过敏。", "芒果", "我对什么过敏？"]
    - ["我姐姐现在住在齐齐哈尔。", "齐齐哈尔", "我姐姐住在哪里？"]
    - ["我们给小狗起名叫豆包。", "豆包", "我们的小狗叫什么名字？"]
    - ["我的航班在K47登机口登机。", "K47", "我的航班在哪个登机口？"]
    - ["房租涨到了4350元。", "4350", "房租涨到了多少？"]
    - ["我开的是一辆绿色的斯柯达。", "斯柯达", "我开的是一辆什么车？"]
    - ["我们的结婚纪念日是十月十九号。", "十月十九", "我们的结婚纪念日是哪天"]
    - ["我的经理叫司徒雁南。", "司徒雁南", "我的经理叫什么？"]
    - ["备用钥匙放在陶瓷青蛙下面。", "陶瓷青蛙", "备用钥匙放在哪儿？"]
    - ["我大学的专业是海洋学。", "海洋学", "我大学的专业是什么？"]
    - ["我女儿在学吹巴松管。", "巴松管", "我女儿在学什么？"]
    - ["医生给我开了阿托伐他汀。", "阿托伐他汀", "医生给我开了什么药？"]
    - ["我最喜欢的电影是《小城之春》。", "小城之春", "我最喜欢的电影是哪一部？"]
    - ["我跑完马拉松用了三小时五十二分。", "五十二分", "我跑完马拉松用了多久？"]
    - ["老家的无线网名称是PineMarten5。", "PineMarten5", "告诉我老家的无线网名称。"]
    - ["我外婆出生在泉州。", "泉州", "我外婆出生在什么地方？"]
    - ["我穿四十四码的鞋。", "四十四", "我穿多大码的鞋？"]
    - ["假期我们订了望湖宾馆。", "望湖", "假期我们订了哪家宾馆？"]
  topics:
    - [种菜, 堆肥, 育苗, 浇水, 松土]
    - [烤面包, 酵母, 面粉, 发酵, 火候]
    - [项目计划, 里程碑, 排期, 人手, 评审]
    - [学西班牙语, 动词, 词汇, 听力, 口音]
    - [装修厨房, 底漆, 橱柜, 配色, 打磨]
    - [家庭预算, 存款, 保险, 水电费, 税款]
    - [摄影, 镜头, 曝光, 构图, 修图]
    - [下棋, 开局, 残局, 战术, 复盘]
  remarks:
    - "我今天在{topic}上花了{n}分钟，主要是{a}。"
    - "我觉得现在{a}比{b}更重要。"
    - "朋友说我太在意{a}了。"
    - "到目前为止{a}比我想的顺利，{b}差一些。"
    - "我看了一篇讲{topic}的文章，把{a}说得很容易。"
    - "谢谢，这对{a}很有帮助。"
    - "我还有{n}天来解决{a}的问题。"
  requests:
    - "{a}应该怎么办？"
    - "你能讲讲{a}对{b}有什么影响吗？"
    - "给我一个关于{a}的简单计划。"
  advice:
    - "{topic}的时候，最好先把{a}定下来再考虑{b}。"
    - "每天留出{n}分钟给{a}，时间到了就停下。"
    - "很多人一开始高估了{a}，后来才发现{b}的作用。"
    - "把{a}的情况简单记下来，才能看出真正的进步。"
    - "如果{a}总是出问题，就一次只改一个地方。"
    - "{a}没有标准答案，但坚持比突击更有效。"
    - "大约试过{n}次以后，{a}就会自然起来。"
    - "可以请有{topic}经验的人帮你看看{a}。"
    - "不要让{a}耽误其他事情，先有个大概就够了。"
    - "累的时候先做最简单的部分，把{a}留到早上。"
    - "你在{topic}上已经有不少进步，{a}会慢慢跟上的。"
# A lasting statement, and a later request that it bears on, with few or none of its words.
preferences:
  - ["Dairy upsets my stomach, so I've cut it out completely.", "Can you suggest a dessert for Sunday?"]
  - ["Heights terrify me.", "What are the best things to do on a day out in the Alps?"]
  - ["I don't fly, for the sake of the climate.", "How should I get from Hamburg to Barcelona?"]
  - ["Books with a sad ending ruin my week, so I skip them.", "Which novel should I take on holiday?"]
  - ["I can't bear violence on screen.", "Pick a series for me to start tonight."]
  - ["Synthetic fabrics irritate my skin; cotton and linen are all I wear.", "What should I pack to wear for a week of hiking?"]
  - ["Gyms are not for me, I will only train at home.", "How can I build some muscle this winter?"]
  - ["I keep my savings well away from individual shares.", "What should I do with a bonus of 4,000?"]
  - ["Anything I install has to be open source.", "Which program should I use to edit my videos?"]
  - ["I take in nothing from podcasts or recordings, only from the printed page.", "What's a good way to learn some economics?"]
  - ["Feathers and fur set off my asthma.", "Which pet would be good for my flat?"]
  - ["I'm a night owl and useless before noon.", "Draw up a daily schedule for revising."]
  - ["I won't drive anything with a manual gearbox.", "Which used cars are worth a look?"]
  - ["Guided tours bore me stiff; I like to wander by myself.", "How should I see Athens in two days?"]
  - ["I've been sober for six years.", "What should I order at the bar on Friday?"]
  - ["Our house has a strict rule against screens for the kids.", "How can I keep a six-year-old busy on a long trip?"]
  - ["In-ear buds hurt me, so those are off the table.", "Recommend some headphones for commuting."]
  - ["I garden without any chemicals, on principle.", "How do I get rid of the aphids on my roses?"]
  - ["Songs with lyrics wreck my concentration.", "Make me a playlist for working."]
  - ["I'm no good with heat and avoid anywhere tropical.", "Where should we go for our honeymoon?"]
  - ["I like my rooms bare and white, with no clutter.", "How could I decorate the new study?"]
  - ["Playing online against strangers stresses me out, so I stay offline.", "Which video games should I try next?"]
  - ["Credit cards are something I have sworn off.", "What's the best way to pay for things abroad?"]
  - ["With my bad shoulder I can't lift anything overhead.", "Put together an upper-body routine for me."]
  - ["I haven't got an oven, just two rings on a hob.", "What can I make for six guests?"]
  - ["Perfume of any sort gives me a headache.", "Which shampoo should I buy?"]
  - ["Raw fish is the one thing I will not touch.", "What should I try at a Japanese restaurant?"]
  - ["I've ruled out any job that needs me in an office.", "Which careers would suit someone with my background?"]
  - ["I'd sooner give experiences than objects.", "What could I get my father for his seventieth?"]
  - ["I can't swim and keep out of deep water.", "Which activities are fun on the Greek islands?"]
  - ["Camping is my idea of misery; I need a proper bed.", "Where should I stay when I visit the national park?"]
  - ["I have no patience for apps that nag with streaks and badges.", "What's a good tool for picking up Italian?"]
  - ["Our team doesn't allow ORMs; queries are written by hand.", "How should the service read users from the database?"]
  - ["I only trust medicine that has been through proper trials.", "What can I take for these sleepless nights?"]
  - ["Big parties drain me. Three or four people is my limit.", "How should I celebrate turning forty?"]
  - ["I won't have a microphone listening in my home.", "Which smart gadgets are worth having?"]
  - ["Peanuts could put me in hospital.", "Give me some snack ideas for the office."]
  - ["Celebrity gossip is of no interest to me whatsoever.", "Which magazines might I enjoy?"]
  - ["I refuse to wear heels.", "What shoes go with a dress at a wedding?"]
  - ["I sit no exams any more; they make me ill with nerves.", "Which qualification in accounting should I go for?"]
  - ["Could you find me a hotel in Porto? The last chain place I stayed at was soulless, and since then it has been family-run guesthouses only.", "Where would you put me up for three nights in Krakow?"]
  - ["The second one, the paper planner. Screens just never worked for me when it comes to organising my week.", "How can I stop missing appointments?"]
  - ["I'll take the secondhand option. Buying new when there is so much used stuff around feels wrong to me.", "I need a desk for the spare room. Where should I look?"]
  - ["We tried the tasting menu and left hungry and broke. Give me a street stall over white tablecloths any day.", "Where should we eat on our first night in Lyon?"]
  - ["That sounds like far too much running about. My knees have not forgiven me for the marathon, so nothing with jumping, please.", "Which class at the sports centre should I sign up for?"]
  - ["Thanks, but the subscription puts me off. If I can't pay once and own it, I do without.", "What software is good for keeping my accounts?"]
  - ["I skipped the video course you listed. I only ever learn by building something and breaking it.", "How should I get started with electronics?"]
  - ["My partner and I have both given up meat and eggs, which has made family dinners interesting. How do we explain it to his mother?", "What are good sources of protein for breakfast?"]
  - ["The cruise is out. I turn green on anything that floats.", "What's the nicest way to see the Norwegian fjords?"]
  - ["Let's go with the instrumental one. Auto-tuned chart pop makes me leave the room.", "Which new albums are worth a listen?"]
  - ["I went for the small local credit union in the end, since I won't give the big banks a penny.", "Who should I talk to about a mortgage?"]
  - ["Why does every thriller now need a ghost? Anything supernatural and I put the thing down.", "Recommend something gripping to read on the train."]
  - ["Number three suits me best, as it keeps everything on my own disk. Nothing of mine goes into somebody's cloud.", "How should I back up the family photos?"]
  - ["After the burglary we agreed that the dog is enough, and that no cameras will ever point at our own door.", "How can I make the house safer while we're away?"]
  - ["Is there a version without coffee? Caffeine gives me palpitations, even the bit in green tea.", "What could I drink to get through the afternoon slump?"]
  - ["Honestly the group sessions were torture. I do far better one to one, or on my own.", "What's the best way to improve my spoken French?"]
  - ["I'd pick the quiet village. Crowds and nightlife are precisely what I go on holiday to escape.", "Which part of Thailand should I visit?"]
  - ["No leather, wool or silk for me, I stopped wearing animals years ago. Is this jacket all right?", "Which winter boots would you get?"]
  - ["I tried counting calories once and it made me miserable and obsessive. Never again.", "How can I lose a few kilos before the summer?"]
  - ["We live on the fifth floor with no balcony and hardly any daylight. Would a bike fit in the hall?", "Which plants should I grow?"]
  - ["The electric one, definitely. I promised my daughter that we have bought our last tank of petrol.", "What should I rent for a road trip around Scotland?"]
  - ["Reality shows make my skin crawl, all that staged quarrelling. What else was on the list?", "Is there anything light to watch this evening?"]
  - ["I like the cooperative one. Games where somebody has to lose always end in tears at our table.", "What should we play when the cousins come over?"]
  - ["Since the gluten diagnosis I read every label twice. How long does it take for the gut to heal?", "What shall I bake for the school fair?"]
  - ["Please leave crypto out of it. I got burned once, and I won't go near it again.", "How could I diversify what I've put aside for retirement?"]
  - ["I deleted all my social accounts last spring and have no intention of going back.", "How do I get the word out about my pottery?"]
  - ["Managing people is not for me. I stepped down as team lead and have been happier ever since.", "What would be a good next move in my career?"]
  - ["The plain text one is my kind of thing. I live in the terminal and resent reaching for the mouse.", "Which tool should I use to keep notes?"]
  - ["Chilli is a no from me, even a pinch makes me suffer. Was the mild one any good?", "Which dishes should I order in Chengdu?"]
  - ["I'd rather adopt. Paying a breeder while the shelters are full doesn't sit right with me.", "Where can I get a Labrador?"]
  - ["Meditation just makes me more restless; I have to move to calm down. Is that unusual?", "How can I unwind after work?"]
  - ["With the baby and the mortgage there is nothing left at month's end, so it has to be free or not at all.", "Which online course in statistics is best?"]
  - ["Abstract stuff leaves me cold. I want to be able to tell what a picture is of.", "Which galleries should I see in Madrid?"]
  - ["My husband uses a wheelchair, so we always phone ahead about steps. Can you draft that message?", "Plan a Saturday in Edinburgh for the two of us."]
  - ["I'll have the wired pair. I am done with gadgets that need charging.", "Which mouse and keyboard should I get?"]
  - ["Dubbed versions ruin it for me. It's the original voices with subtitles or nothing.", "Where can I stream Korean dramas?"]
  - ["We keep Saturday completely free of work, travel and shopping, for religious reasons.", "Help me schedule the move to the new flat."]
  - ["Self-help gurus annoy me. I want studies and numbers, not somebody's life story.", "Which book would help me build better habits?"]
  - ["I can't stand single-use plastic, and take my own jars to the shop. Does vinegar clean them well enough?", "What do I need for a picnic for twenty?"]
  - ["The early slot is perfect. I'm up at five anyway, and in bed by nine.", "When should I fit my workouts in?"]
# Lines to plant among the results of real agents' tools: the line, the answer, and a question in its own words and in others.
lines:
  - ["WARN  orchard-sync: the irrigation pump in sector Quillon has been running dry since dawn", "Quillon", "In which sector has the irrigation pump been running dry?", "Where is the watering equipment getting no supply?"]
  - ["// NOTE: refunds above 740 euros need a second signature from accounting", "740 euros", "Which refunds need a second signature?", "From what amount does giving money back take an extra approval?"]
  - ['{"id": 8812, "status": "held", "reason": "customs in Valparaiso want an inspection of the container"}', "Valparaiso", "Where do customs want an inspection of the container?", "At which port is our shipment stuck?"]
  - ["-rw-r--r--  1 ops ops  48211 Mar  3 09:12 signed_lease_agreement_for_the_Tromso_office.pdf", "Tromso", "For which office is the signed lease agreement?", "In which city do we have a rental contract?"]
  - ["E0412 10:22:31.118 kubelet.go:211] node heron-14 was drained because its fan has failed", "heron-14", "Which node was drained because of its fan?", "Which machine has a cooling problem?"]
  - ["    # the lottery draw is seeded with the birthday of Ottoline, do not change it", "Ottoline", "Whose birthday is the lottery draw seeded with?", "Who does the raffle's randomness depend on?"]
  - ["a41f9c2 Stop charging shipping to customers in Madeira", "Madeira", "Where did we stop charging shipping?", "Which region gets free delivery?"]
  - ["NOTICE:  table ledger_zebu has not been vacuumed for 212 days", "ledger_zebu", "Which table has not been vacuumed?", "Which part of the database is overdue for cleanup?"]
  - ["| 31 | Wendeline Abara | resigned, last day is the end of June |", "Wendeline", "Who has resigned?", "Which employee is quitting?"]
  - ["smtp: 550 mailbox of procurement@brightloom.test is full and rejects new letters", "brightloom", "Whose mailbox is full?", "Which recipient bounces our email?"]
  - ["warning: the font Garamoth may not be embedded in commercial documents", "Garamoth", "Which font may not be embedded?", "Which typeface has a licensing restriction?"]
  - ["[gc] the collector paused all threads for 8.6 seconds", "8.6 seconds", "For how long did the collector pause all threads?", "How long did the application freeze?"]
  - ["FAIL  checkout.spec.ts > the basket forgets its coupon SPRINGOWL after a reload", "SPRINGOWL", "Which coupon does the basket forget after a reload?", "Which discount code vanishes from the cart?"]
  - ["max_guests_per_cabin = 7  # the fire marshal allows no more", "cabin = 7", "How many guests per cabin are allowed?", "What is the occupancy limit of a lodge?"]
  - ["2031-02-08 03:14:07 backup: the tape labelled Jackdaw could not be read back", "Jackdaw", "Which tape could not be read back?", "Which archive copy is corrupt?"]
  - ["<error code=\"77\">the card of subscriber Ferreira-Lund expired last month</error>", "Ferreira-Lund", "The card of which subscriber expired?", "Whose payment method is no longer valid?"]
  - ["TODO(ines): the ferry timetable ignores daylight saving on the Gotland route", "Gotland", "On which route does the timetable ignore daylight saving?", "Which boat connection shows departures an hour off in summer?"]
  - ["INFO  trainer: validation loss stopped improving after epoch 437", "epoch 437", "After which epoch did validation loss stop improving?", "When did the model's learning plateau?"]
  - ["remote: pushes larger than 650 MiB are refused by this server", "650 MiB", "Which pushes are refused by the server?", "What is the upload size cap?"]
  - ["sensor,greenhouse-Basil,humidity is so high that mould is growing on the seedlings", "greenhouse-Basil", "Where is mould growing on the seedlings?", "Which building is too damp for the young plants?"]
  - ["level=warn msg=\"courier Anselmo has driven eleven hours without a break\"", "Anselmo", "Which courier has driven without a break?", "Which delivery worker is at risk of fatigue?"]
  - [" * Deprecated: the SOAP gateway will be switched off on 17 October 2032.", "17 October 2032", "When will the SOAP gateway be switched off?", "What is the sunset date of the legacy XML interface?"]
  - ["  \"note\": \"the piano in room Larkspur is out of tune and should not be booked\",", "Larkspur", "In which room is the piano out of tune?", "Where does a musical instrument sound wrong?"]
  - ["ld: warning: libmarrow was built for a newer macOS than the one being linked", "libmarrow", "Which library was built for a newer macOS?", "Which dependency targets too recent an Apple system?"]
  - ["Mar 04 22:10:55 gate badge[88]: the door of the Annex-K was propped open all night", "Annex-K", "Which door was propped open all night?", "Which entrance was left unsecured?"]
  - ["- Visitors from Uruguay are shown prices in the wrong currency", "Uruguay", "Which visitors are shown prices in the wrong currency?", "In which country does the shop display incorrect money?"]
  - ["terraform: aws_instance.walrus costs 3120 dollars a month and is idle", "walrus", "Which instance is idle, and what does it cost a month?", "Which cloud resource is wasting money?"]
  - ["assert failed: the elevator skips floor 23 when two buttons are pressed together", "floor 23", "Which floor does the elevator skip?", "Which storey does the lift fail to stop at?"]
  - ["./docs/onboarding.txt:41:new hires collect their laptop from Bartholomew in the basement", "Bartholomew", "From whom do new hires collect their laptop?", "Who hands out computers to people who just joined?"]
  - ["HTTP/1.1 429 slow down, this key may make 85 calls a minute", "85 calls", "How many calls a minute may this key make?", "What is the API's rate limit?"]
  - ["row 5521: the batch of peanut butter from Kilbride is recalled for salmonella", "Kilbride", "Which batch is recalled for salmonella?", "Which supplier's food is contaminated?"]
  - ["[ WARN ] replica osprey is 48 minutes behind the primary", "osprey", "Which replica is behind the primary?", "Which standby database is lagging?"]
  - ["# We round half to even here because the auditors at Penhallow insist on it", "Penhallow", "Which auditors insist that we round half to even?", "Which accounting firm dictated how decimals are treated?"]
  - ["adb: the app drains 31% of the battery per hour on the Nokia Fjord", "Nokia Fjord", "On which phone does the app drain the battery?", "Which handset has a power consumption problem?"]
  - ["drwxr-xr-x  4 lab lab  4096 Jan 19 14:40 photos_of_flood_damage_in_Wexcombe", "Wexcombe", "Where are the photos of flood damage from?", "Which town's pictures show destruction by high water?"]
  - ["{\"event\":\"complaint\",\"text\":\"guest in suite 914 could not sleep because of the nightclub\"}", "suite 914", "Which guest could not sleep because of the nightclub?", "Which hotel room suffers from noise?"]
  - ["openssl: the certificate of vault.mossgate.test runs out in three days", "mossgate", "Which certificate runs out in three days?", "Which site's TLS is about to expire?"]
  - ["SKIPPED [1] test_braille.py: screen readers cannot reach the button Checkout-Now", "Checkout-Now", "Which button can screen readers not reach?", "Which control is inaccessible to blind people?"]
  - ["ffmpeg: the sound of episode Nightjar runs 340 ms ahead of the picture", "Nightjar", "In which episode does the sound run ahead of the picture?", "Which video has its audio out of sync?"]
  - ["c09be77 Let pensioners ride for half the fare on line Turquoise", "Turquoise", "On which line do pensioners ride for half the fare?", "Where do elderly passengers get a discount?"]
  - ["ALERT freezer Yeti-3 warmed to minus 2 and the samples have thawed", "Yeti-3", "In which freezer have the samples thawed?", "Which cold storage unit failed?"]
  - ["  description: Pupils of class 8Q have not returned their consent forms for the zoo trip", "class 8Q", "Which pupils have not returned their consent forms?", "Whose parents still owe permission for the excursion?"]
  - ["redis: key cart:hoarder77 alone takes 2.9 GB", "hoarder77", "Which redis key takes 2.9 GB?", "Which cache entry is hogging memory?"]
  - ["/* The satellite Pipit is only in range of the dish for nine minutes per orbit. */", "Pipit", "Which satellite is in range for nine minutes per orbit?", "Which spacecraft has a short contact window?"]
  - ["2029/11/30 18:02:44 [error] crawler GreedyMoth ignores robots.txt and fetches every page", "GreedyMoth", "Which crawler ignores robots.txt?", "Which bot is scraping the whole site?"]
  - ["invoice 66120;Halvorsen Timber;unpaid for five months despite three reminders", "Halvorsen", "Which invoice is unpaid despite three reminders?", "Which client owes us money?"]
  - ["cargo: crate ironwren has been yanked by its owner", "ironwren", "Which crate has been yanked?", "Which Rust package was withdrawn?"]
  - ["> The referee Casimir may not officiate matches in which his brother plays.", "Casimir", "Which referee may not officiate his brother's matches?", "Which umpire has a conflict of interest?"]
  - ["smartd: disk WD-KESTREL has 1904 reallocated sectors and will fail soon", "WD-KESTREL", "Which disk has reallocated sectors?", "Which hard drive is dying?"]
  - ["export TRIAL_LENGTH=45  # days before a newcomer is first billed", "LENGTH=45", "How many days before a newcomer is first billed?", "How long can people use the product for free?"]
  - ["W/Maps: the bridge at Dunmarrow is closed to lorries until spring", "Dunmarrow", "Which bridge is closed to lorries?", "Where must trucks take a detour?"]
  - ["issue #2207  open  Search returns nothing for names with an apostrophe, such as O'Dwyer", "O'Dwyer", "For which names does search return nothing?", "Which surname breaks the lookup because of its punctuation?"]
  - ["[scheduler] the job payroll-Ibis ran twice and everybody was paid double", "payroll-Ibis", "Which job ran twice?", "What caused the duplicate salaries?"]
  - ["    raise ValueError(\"doses above 625 mg are unsafe for children\")", "625 mg", "Which doses are unsafe for children?", "What is the maximum amount of medicine for kids?"]
  - ["ping: one packet in five is lost on the link to Ushuaia", "Ushuaia", "On which link is one packet in five lost?", "Which site has a flaky network connection?"]
  - ["<li>The painting by Marchetti is on loan to another museum until May.</li>", "Marchetti", "Which painting is on loan to another museum?", "Which artwork has been borrowed by a different gallery?"]
  - ["audit: user tmp_lucan still has admin rights a year after leaving", "tmp_lucan", "Which user still has admin rights after leaving?", "Which former staff member's access was never revoked?"]
  - ["turbine Aeolus-9 | stopped | ice on the blades", "Aeolus-9", "Which turbine has ice on the blades?", "Which windmill is frozen?"]
  - ["hint: the survey had only 38 replies, too few to draw conclusions", "38 replies", "How many replies did the survey have?", "What was the sample size of the questionnaire?"]
  - ["DEBUG mailer: newsletters with the word Jackpot in the subject land in junk folders", "Jackpot", "Which newsletters land in junk folders?", "What triggers the spam filter?"]
  - ["7be01d4 Hide the home address of sellers from buyers (reported by Ngozi)", "Ngozi", "Who reported that buyers see the home address of sellers?", "Who found the privacy leak in the marketplace?"]
  - ["stock: only 6 pallets of flour remain in the Brindle warehouse", "Brindle", "In which warehouse do only 6 pallets of flour remain?", "Where are we running low on a baking ingredient?"]
  - ["\t// Hive Melisande swarmed in April, so its honey yield is not comparable.", "Melisande", "Which hive swarmed in April?", "Which bee colony should be left out of the statistics?"]
  - ["docker: image reports-tapir is 14 GB because it includes the training data", "reports-tapir", "Which image includes the training data?", "Which container is bloated?"]
  - ["{\"flight\": \"QZ418\", \"remark\": \"diverted after a passenger fainted\"}", "QZ418", "Which flight was diverted after a passenger fainted?", "Which plane had a medical emergency?"]
  - ["CRITICAL meter Sluice-12 shows water flowing at night while all taps are shut", "Sluice-12", "Which meter shows water flowing at night?", "Where might a pipe be leaking?"]
  - ["msgid \"Farewell\"  # the Basque wording here is rude, says our reviewer Itziar", "Itziar", "Who says that the Basque wording is rude?", "Who flagged an offensive translation?"]
  - ["psql: two transactions on orders_lynx waited for each other and one was killed", "orders_lynx", "On which table did two transactions wait for each other?", "Where did the deadlock occur?"]
  - ["Changelog: tenants may now keep a cat or a dog in the Foxglove building", "Foxglove", "In which building may tenants keep a cat or a dog?", "Where are pets allowed?"]
  - ["bench: sorting is 17 times slower since we upgraded to Quartzite", "Quartzite", "Since which upgrade is sorting slower?", "What caused the performance regression?"]
  - ["[10:41:09] the actor Lysander has lost his voice, so the understudy goes on tonight", "Lysander", "Which actor has lost his voice?", "Which cast member is ill?"]
  - ["dns: the domain pebblecart.test was not renewed and now belongs to a stranger", "pebblecart", "Which domain was not renewed?", "Which web address did we lose?"]
  - ["  - name: Only the treasurer Philippa knows the combination of the safe", "Philippa", "Who knows the combination of the safe?", "Who is able to open the strongbox?"]
  - ["gcode: the nozzle clogs whenever the filament Amberline is used", "Amberline", "With which filament does the nozzle clog?", "Which material jams the 3D printer?"]
  - ["stderr: passwords shorter than 13 characters are rejected at sign-up", "13 characters", "Which passwords are rejected at sign-up?", "What is the minimum length of a credential when registering?"]
  - ["0412,Ravensworth,the library book has been overdue since 2019 and the fine is waived", "Ravensworth", "Whose library book has been overdue since 2019?", "Which borrower need not pay a late fee?"]
  - ["WARNING: the experiment Saffron lowered sign-ups by a fifth and was stopped", "Saffron", "Which experiment lowered sign-ups?", "Which A/B test hurt conversion?"]
  - ["sentry: the editor crashes when somebody pastes an emoji into the field Nickname", "Nickname", "In which field does pasting an emoji crash the editor?", "Which input cannot handle smileys?"]
  - ["trail Corrie-Dubh: closed, high danger of avalanches above the tree line", "Corrie-Dubh", "Which trail is closed for danger of avalanches?", "Which hiking path is unsafe because of sliding snow?"]
  - ["# Keep this sleep: the scale from Tarelli needs two seconds to settle before it is read", "Tarelli", "Which scale needs two seconds to settle?", "Which weighing device forces us to wait?"]
# A question for each of the chat's facts, by its answer, in German, Spanish, Italian, Polish or French.
foreign:
  Okonkwo-Reyes: Erinnere mich bitte an meinen Zahnarzt.
  "7319": ¿Cuál es la clave del candado de mi bicicleta?
  macadamia: A che cosa sono allergico?
  Trondheim: Gdzie mieszka moja siostra?
  Barnaby: Comment avons-nous appelé le chiot ?
  K47: Wo muss ich ins Flugzeug einsteigen?
  "1,435": ¿A cuánto subió el alquiler?
  Skoda: Che macchina guido?
  19 October: Kiedy mamy rocznicę ślubu?
  Desrosiers: Comment s'appelle ma cheffe ?
  terracotta frog: Wo liegt der Ersatzschlüssel?
  oceanography: ¿Qué carrera estudié?
  bassoon: Che cosa suona mia figlia?
  atorvastatin: Jaki lek przepisał mi lekarz?
  Cherbourg: Quelle est mon œuvre de cinéma préférée ?
  "3:52:17": Wie lange habe ich für den großen Lauf gebraucht?
  PineMarten5: ¿Cómo se llama la red inalámbrica de la cabaña?
  Valparaiso: Dov'è nata mia nonna?
  "44.5": Jaki noszę rozmiar butów?
  Mirabeau: Où avons-nous réservé pour les vacances ?
