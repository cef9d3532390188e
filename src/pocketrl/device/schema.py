"""A store's tables, as numbered steps. Opening a store takes those that it lacks."""

FIRST = (
    "CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE progress (id INTEGER PRIMARY KEY, json TEXT NOT NULL)",
    """CREATE TABLE decisions (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, day TEXT NOT NULL, episode INTEGER NOT NULL,
        state BLOB NOT NULL, action INTEGER NOT NULL, source TEXT NOT NULL, deadline REAL,
        given REAL, earned REAL, next_state BLOB, next_legal BLOB, outcome TEXT)""",
    "CREATE INDEX waiting ON decisions (deadline) WHERE deadline IS NOT NULL",
    "CREATE TABLE experience (id INTEGER PRIMARY KEY, transition BLOB NOT NULL)",
    "CREATE TABLE arrays (name TEXT PRIMARY KEY, dtype TEXT, shape TEXT, data BLOB)",
    """CREATE TABLE days (
        day TEXT, action INTEGER, decisions INTEGER, reward REAL, PRIMARY KEY (day, action)
    ) WITHOUT ROWID""",
    "CREATE TABLE episodes (id INTEGER PRIMARY KEY, decisions INTEGER, reward REAL)",
)

_AGENT = "(SELECT json FROM notes WHERE name = 'agent')"
_ACTION_NAME = f"json_extract({_AGENT}, '$.interface.actions.names[' || action || ']')"
_PROGRESS = "(SELECT json_extract(json, '$.{}') FROM progress)"
_SIMULATED_UNTIL = f"coalesce({_PROGRESS.format('simulated_until')}, -1e18)"

# Rows keep the layout in which they were written, so an app's update rewrites none of them.
SECOND = (
    "CREATE TABLE layouts (id INTEGER PRIMARY KEY, json TEXT NOT NULL)",
    "INSERT INTO layouts SELECT 1, json FROM notes WHERE name = 'agent'",
    *(
        f"ALTER TABLE decisions ADD COLUMN {column}"
        for column in (
            "layout INTEGER NOT NULL DEFAULT 1",
            "label TEXT",
            "legal BLOB",
            "probability REAL NOT NULL DEFAULT 0",
            "version INTEGER NOT NULL DEFAULT 0",
            "release INTEGER NOT NULL DEFAULT 0",
            "simulated INTEGER NOT NULL DEFAULT 0",
            "waited REAL NOT NULL DEFAULT 0",
            "offer TEXT",
        )
    ),
    f"""UPDATE decisions SET label = {_ACTION_NAME}, probability = (source = 'rule'),
        simulated = (time <= {_SIMULATED_UNTIL} AND time >= 978220800)""",
    "ALTER TABLE experience ADD COLUMN layout INTEGER NOT NULL DEFAULT 1",
    "ALTER TABLE experience ADD COLUMN format INTEGER NOT NULL DEFAULT 1",
    # No simulation could follow a real decision, so the real steps are the latest ones.
    """INSERT INTO notes SELECT 'simulated through', json_extract(json, '$.transitions') - (
            SELECT count(*) FROM decisions
            WHERE NOT simulated AND next_state IS NOT NULL AND deadline IS NULL)
        FROM progress WHERE EXISTS (SELECT 1 FROM decisions WHERE simulated)""",
    "ALTER TABLE days RENAME TO numbered_days",
    """CREATE TABLE days (
        day TEXT, action TEXT, decisions INTEGER, reward REAL, PRIMARY KEY (day, action)
    ) WITHOUT ROWID""",
    f"INSERT INTO days SELECT day, {_ACTION_NAME}, decisions, reward FROM numbered_days",
    "DROP TABLE numbered_days",
)

STEPS = (FIRST, SECOND)
