CREATE MATERIALIZED VIEW gold.daily_delays AS
SELECT day, origin, count(*) AS flights, count_if(arr_delay > 15) AS late, max(arr_delay) AS worst
FROM gold.flight_facts
GROUP BY day, origin;
