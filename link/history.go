package link

import (
	"math"
	"net/netip"
	"time"

	"github.com/weirflow/weir/internal/recent"
)

const (
	// remembered addresses are kept in each of two generations.
	remembered = 4096
	halfLife   = 10 * time.Minute
)

// A Newcomer is a connection that asks for admission under pressure.
type Newcomer struct {
	// Addr is the zero value if the connection is not TCP.
	Addr netip.Addr
	Time time.Time
	// Open is how many connections the address has now.
	Open int
	// Wasted counts the address's connections that were evicted because they stopped
	// reading or never spoke, and Served counts the others. Both halve every ten minutes.
	Served, Wasted float64
}

// ByHistory is the default weight. It is 1 for an address that has wasted nothing,
// and falls with the share of its connections that were wasted, so that a load
// balancer is not blamed for being busy.
func ByHistory(n Newcomer) float64 {
	good := 1 + n.Served
	return good / (good + n.Wasted)
}

// ByTimeOfDay returns a weight that is [ByHistory] times the entry for the local hour.
func ByTimeOfDay(hours [24]float64) func(Newcomer) float64 {
	return func(n Newcomer) float64 { return hours[n.Time.Hour()] * ByHistory(n) }
}

// A ledger keeps the histories of recent addresses.
type ledger struct {
	histories recent.Map[netip.Addr, history]
}

// A history is how an address's connections had ended, as of a time.
type history struct {
	served, wasted float64
	at             time.Duration
}

func (l *ledger) history(ip netip.Addr, now time.Duration) history {
	e, _ := l.histories.Get(ip)
	fade := math.Exp2(-float64(now-e.at) / float64(halfLife))
	return history{e.served * fade, e.wasted * fade, now}
}

func (l *ledger) record(ip netip.Addr, now time.Duration, wasted bool) {
	h := l.history(ip, now)
	if wasted {
		h.wasted++
	} else {
		h.served++
	}
	if l.histories.Young() >= remembered {
		l.histories.Age()
	}
	l.histories.Put(ip, h)
}

// origin returns what counts as one address. An IPv6 host usually has a whole /64.
func origin(ip netip.Addr) netip.Addr {
	if !ip.Is6() {
		return ip
	}
	return netip.PrefixFrom(ip, 64).Masked().Addr()
}
