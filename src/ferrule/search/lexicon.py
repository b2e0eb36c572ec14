"""What the index knows of language in general. Nothing here is about a subject or a product."""

# ruff: noqa: SIM905

# Words that say nothing of what a tool does: English, Russian, Indonesian and Chinese.
EMPTY = frozenset(
    """
    about above after again against all also am an and any anything are as at be because been before being below
    between both but by can could did do does doing don during each either else few for from further had has have
    having he her here hers him his how however if in into is it its itself just let like ll may me might mine more
    most much must my myself no nor not of once only or other our ours over own please re same shall she should so
    some something such than that the their theirs them then there these they this those through to too until us ve
    very via was we were what when where whether which while who whom whose why will with within without would you
    your yours

    бы вам вас во вот все вы где да для до его ее если есть же за из или их как какая какие какой ко когда ли мне меня
    мое можешь можете мои мой моя мы на над нам нас не но нужно об он она они от по под пожалуйста при со так также
    то ты хочу чем что чтобы эта эти это этот

    adalah akan aku anda apa apakah atau bagaimana berapa bisa bisakah dalam dan dapatkah dari dengan di ingin itu
    juga kami kamu ke kepada kita mau mohon oleh pada saya sebuah tentang tersebut tolong untuk yang

    的 了 吗 呢 吧 是 在 和 与 或 我 你 您 请 帮 把 给 这 那 个 一
    """.split()
)

# Words that any request or description may hold. A small catalogue cannot show by itself how common they are.
VAGUE = """
    able across additionally along around ask assist assistance available based best certain check current currently
    data detail different fetch finally find first gather get give given go good great help include info information
    interested kind know last lastly latest look make many need new next now obtain off on one out particular possible
    preferably provide really recent regarding related relevant request retrieve second see show specific sure take
    tell thing three today tool try two up use various want way well work
""".split()

# Words that the authors of tools use for one another.
ALIKE = [
    line.split()
    for line in """
    get fetch retrieve obtain read show view display
    list show enumerate
    search find look lookup query
    create make add new generate build
    update edit modify change set
    delete remove erase drop
    write save store
    run execute
    start begin launch
    stop halt terminate kill
    calculate compute
    recommend suggest
    buy purchase
    book reserve
    price cost
    info information detail
    folder directory dir
    image picture photo
    movie film
    database db
    repository repo
    """.strip().splitlines()
]
