"""Every name that the kit takes in a table. A name that ends in `_PREFIX` is followed by that of the thing."""

NAMESPACE = "spark-ice."

# The catalog's namespace that has a table for each job's record
RUNS_NAMESPACE = "spark_ice"

# The end of a side table's default name, after that of its table
DEAD_LETTERS_SUFFIX = "_dead_letters"

# Table properties that hold records
LEDGER_PREFIX = "spark-ice.receipts."
STAGE_PREFIX = "spark-ice.stage."
CONSUMER_PREFIX = "spark-ice.consumer."
NEWCOMER_PREFIX = "spark-ice.newcomer."
REFLECTION_PREFIX = "spark-ice.reflection."
ERASING_PREFIX = "spark-ice.erasing."
DEBEZIUM_PREFIX = "spark-ice.debezium."
DERIVED = "spark-ice.derived"
DEFINITION = "spark-ice.definition"
REPLACED = "spark-ice.replaced"
JOIN_PROOF = "spark-ice.join-proof"
QUERIES = "spark-ice.queries"
TIMINGS = "spark-ice.timings"
CDC = "spark-ice.cdc"
QUARANTINE = "spark-ice.quarantine"
DEAD_LETTERS = "spark-ice.dead-letters"
UPKEEP = "spark-ice.upkeep"
RUNS = "spark-ice.runs"
REPAIRS = "spark-ice.repairs"
ERASED_KEYS = "spark-ice.erased-keys"
DEMO = "spark-ice.demo"
PART_PREFIX = "spark-ice.part."

# Table properties that users set
POLICY = "spark-ice.maintenance"
FRESHNESS = "spark-ice.freshness"
TOKEN_SPAN = "spark-ice.token-span"
LOST_TOKENS = "spark-ice.lost-tokens"

# Keys of a snapshot's summary
RECEIPT = "spark-ice.receipt"
PUBLISH_NOTE = "spark-ice.publish"
REPAIR_NOTE = "spark-ice.repair"

# Refs
STAGE_REF_PREFIX = "ice_stage_"
PIN_REF_PREFIX = "ice_pin_"
ADOPTION_REF_PREFIX = "ice_pin_adopt_"
HISTORY_REF_PREFIX = "ice_history_"
MEMORY_REF_PREFIX = "ice_memory_"
BEFORE_REWRITE_REF_PREFIX = "before_rewrite_"

# Positions in a receipt
SOURCE_POSITION = "source"
CDC_POSITION = "cdc"
CONSUME_POSITION_PREFIX = "consume "
ADOPT_POSITION_PREFIX = "adopt "
REPLAY_POSITION_PREFIX = "replay "
STREAM_POSITION_PREFIX = "stream "
