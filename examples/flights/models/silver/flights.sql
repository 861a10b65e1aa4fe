CREATE MATERIALIZED VIEW silver.flights (
    CONSTRAINT has_plane EXPECT (tailnum IS NOT NULL) ON VIOLATION DROP ROW,
    CONSTRAINT goes_somewhere EXPECT (distance > 0) ON VIOLATION FAIL UPDATE,
    CONSTRAINT arrived EXPECT (arr_delay IS NOT NULL)
)
COMMENT 'Each flight once'
AS SELECT DISTINCT
    make_date(year, month, day) AS day, carrier, flight, tailnum, origin, dest, distance, arr_delay
FROM raw.flights;
