"""Where each table lives, and the SQL that defines the views and that the readers ask."""

from tests.soak.workload import LARGE

CATALOGS = ("postgres", "hive", "rest")
MEASURES = "count(*) AS n, sum(amount) AS total, max(amount) AS most"


class Tables:
    """There is one namespace in each catalog. The seed decides which, so three seeds try each table everywhere."""

    def __init__(self, seed):
        shop, crm, mart = (f"{CATALOGS[(seed - 1 + at) % 3]}.{name}" for at, name in enumerate(("shop", "crm", "mart")))
        self.namespaces = (shop, crm, mart)
        self.events, self.kinds, self.summary = f"{shop}.events", f"{shop}.kinds", f"{shop}.credit_by_city"
        self.quarantine = f"{self.events}_quarantine"
        self.people, self.replica = f"{crm}.people", f"{crm}.events_replica"
        self.joined, self.large, self.spenders = f"{mart}.joined", f"{mart}.large_events", f"{mart}.spenders"
        self.join = f"{self.events} e JOIN {self.people} p ON e.person = p.id"
        self.questions = {
            "by kind": f"SELECT kind, {MEASURES} FROM {self.events} GROUP BY kind",
            "by city": f"SELECT city, {MEASURES} FROM {self.join} GROUP BY city",
            "spenders": f"SELECT email, n, total, most FROM {self.spenders}",
        }

    def models(self):
        """The pipeline: a view with a row for each large event, and a view that aggregates it."""
        return f"""
            CREATE MATERIALIZED VIEW {self.large} (CONSTRAINT paid EXPECT (amount >= 0) ON VIOLATION FAIL UPDATE)
            STRATEGY INCREMENTAL AS
            SELECT id, person, label, amount FROM {self.events} JOIN {self.kinds} USING (kind) WHERE amount >= {LARGE};

            CREATE MATERIALIZED VIEW {self.spenders} AS
            SELECT email, count(amount) AS n, sum(amount) AS total, max(amount) AS most
            FROM {self.people} p LEFT JOIN {self.large} e ON e.person = p.id GROUP BY email"""
