# The second tier: it keeps slow and failed traces, and 1% of the rest. It needs the contrib
# distribution, and is laid over collector.yaml:
#   otelcol-contrib --config collector.yaml --config gateway-sampler.yaml
processors:
  memory_limiter:
    limit_mib: 4096
  tail_sampling:
    # From a trace's first span. It must cover the longest request, since its root comes last.
    decision_wait: 30s
    num_traces: 100000
    # Kernels come after their parents, and must get the decision that those got.
    decision_cache:
      sampled_cache_size: 100000
      non_sampled_cache_size: 1000000
    policies:
      - name: slow
        type: latency
        latency:
          threshold_ms: 1000
      - name: failed
        type: status_code
        status_code:
          status_codes: [ERROR]
      # The later parts of a trace that was past the span budget.
      - name: large
        type: string_attribute
        string_attribute:
          key: kernspan.trace.origin
          values: [.+]
          enabled_regex_matching: true
      - name: baseline
        type: probabilistic
        probabilistic:
          sampling_percentage: 1

service:
  pipelines:
    traces:
      processors: [memory_limiter, tail_sampling, batch]
