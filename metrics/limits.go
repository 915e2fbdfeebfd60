package metrics

import "github.com/weirflow/weir/limit"

// Rate records a [limit.Rate] or a [limit.AdaptiveRate].
func Rate(r Recorder, s limit.RateStats) {
	r.Gauge("weir_rate_limit", "Tokens allowed each second.", s.PerSecond)
	r.Gauge("weir_rate_available_tokens", "Tokens in the bucket, negative while it is in debt.", s.Available)
	r.Gauge("weir_rate_waiting_tokens", "Tokens that callers are waiting for.", float64(s.Waiting))
}

// Concurrency records a [limit.Concurrency].
func Concurrency(r Recorder, s limit.ConcurrencyStats) {
	r.Gauge("weir_concurrency_limit", "The most calls at once.", float64(s.Limit))
	r.Gauge("weir_concurrency_in_flight_calls", "Calls under way.", float64(s.InFlight))
	r.Gauge("weir_concurrency_waiting_calls", "Calls waiting for a permit.", float64(s.Waiting))
	r.Gauge("weir_concurrency_baseline_seconds", "Mean latency without queueing, or 0 until it is known.", s.Baseline.Seconds())
	r.Counter("weir_concurrency_admitted_total", "Permits given.", s.Admitted)
	r.Backpressure("concurrency", s.Refused)
}

// Budget records a [limit.Budget].
func Budget(r Recorder, s limit.BudgetStats) {
	r.Gauge("weir_budget_balance", "Retries that could be made now.", s.Balance)
	r.Outcomes("weir_budget_retries_total", "Retries asked for.", map[string]uint64{"allowed": s.Allowed, "refused": s.Refused})
}

// Gate records a [limit.Gate], or a server of httplimit or grpclimit.
func Gate(r Recorder, s limit.GateStats) {
	Concurrency(r, s.ConcurrencyStats)
	r.Gauge("weir_gate_streams", "Long-lived requests that are open.", float64(s.Streams))
	r.Backpressure("gate_rate", s.OverRate)
	r.Backpressure("gate_streams", s.OverStreams)
}

// Caller records a [limit.Caller], a transport of httplimit or a client of grpclimit.
func Caller(r Recorder, s limit.CallerStats) {
	r.Gauge("weir_caller_servers", "Servers that it keeps limits for.", float64(s.Servers))
	r.Counter("weir_caller_busy_answers_total", "Answers that said to slow down.", s.Busy)
	r.Outcomes("weir_caller_retries_total", "Retries wanted.", map[string]uint64{"made": s.Retries, "over_budget": s.OverBudget})
	r.Backpressure("caller", s.Paused)
}
