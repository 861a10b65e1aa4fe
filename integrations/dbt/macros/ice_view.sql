{# A model as a materialized view of spark-ice. A run follows its tables' changes, and rebuilds it after an edit. #}
{% materialization ice_view, adapter="spark" %}
  {% set target_relation = this.incorporate(type="table") %}
  {{ run_hooks(pre_hooks) }}

  {% call statement("main") %}
    CREATE OR REPLACE MATERIALIZED VIEW {{ target_relation }}
    {% for option, clause in [("partition_by", "PARTITIONED BY"), ("sort_by", "SORTED BY")] if config.get(option) %}
      {% set terms = config.get(option) %}
      {{ clause }} ({{ terms if terms is string else terms | join(", ") }})
    {% endfor %}
    {{ tblproperties_clause() }}
    AS {{ sql }}
  {% endcall %}

  {% if should_full_refresh() %}
    {% do run_query("REFRESH MATERIALIZED VIEW " ~ target_relation ~ " FULL") %}
  {% endif %}

  {{ run_hooks(post_hooks) }}
  {{ return({"relations": [target_relation]}) }}
{% endmaterialization %}
