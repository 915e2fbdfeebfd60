package queue

import "math"

// A Rota is the order in which a [Fair] queue serves its classes, for a caller
// that stores the items itself. It is not safe for concurrent use.
//
// This is surplus round robin: a class pays for an item after sending it, so an
// item of any size can go, and its debt is worked off in later rounds. An idle
// class saves up one quantum and no more, which lets it go first when its next
// item comes, but never lets it shut the others out.
type Rota struct{ shares []share }

type share struct{ quantum, credit int }

// NewRota returns a rota with a class for each quantum, the most urgent first.
// A quantum is what the class may send in each round, and is at least 1.
func NewRota(quanta ...int) Rota {
	shares := make([]share, len(quanta))
	for i, quantum := range quanta {
		shares[i] = share{quantum: max(1, quantum), credit: max(1, quantum)}
	}
	return Rota{shares}
}

// Next returns the most urgent ready class that is within its share, or false if
// none is ready.
func (r *Rota) Next(ready func(class int) bool) (class int, ok bool) {
	for {
		rounds := math.MaxInt // Until some ready class is in credit.
		for i, s := range r.shares {
			if !ready(i) {
				continue
			}
			if s.credit > 0 {
				return i, true
			}
			rounds = min(rounds, 1-s.credit/s.quantum)
		}
		if rounds == math.MaxInt {
			return 0, false
		}
		for i := range r.shares {
			s := &r.shares[i]
			untilFull := 2 - s.credit/s.quantum // Keeps the product from overflowing.
			s.credit = min(s.credit+min(rounds, untilFull)*s.quantum, s.quantum)
		}
	}
}

// Charge records what a class has sent.
func (r *Rota) Charge(class, amount int) { r.shares[class].credit -= amount }
