package link

import (
	"io"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/weirflow/weir/internal/testenv"
)

// A door is a listener whose connections come from the test. It needs a bubble.
type door struct {
	*Listener
	t        *testing.T
	arrivals arrivals
	admitted chan *Conn
}

type arrivals chan net.Conn

func (a arrivals) Accept() (net.Conn, error) {
	if c, open := <-a; open {
		return c, nil
	}
	return nil, net.ErrClosed
}
func (a arrivals) Close() error   { close(a); return nil }
func (a arrivals) Addr() net.Addr { return nil }

func newDoor(t *testing.T, l *Link, cfg Admission) *door {
	d := &door{t: t, arrivals: make(arrivals), admitted: make(chan *Conn, 1)}
	d.Listener = Must(l.Admit(d.arrivals, cfg))
	t.Cleanup(func() { d.Close() })
	go func() {
		for c, err := d.Accept(); err == nil; c, err = d.Accept() {
			d.admitted <- c.(*Conn)
		}
	}()
	return d
}

// knock returns nil unless the connection is admitted at once.
func (d *door) knock(nc net.Conn) *Conn {
	d.arrivals <- nc
	synctest.Wait()
	select {
	case c := <-d.admitted:
		return c
	default:
		return nil
	}
}

// A visitor is a connection from an address, which swallows what it is sent.
type visitor struct {
	net.Conn
	ip     string
	closed chan struct{}
}

func from(ip string) *visitor { return &visitor{ip: ip, closed: make(chan struct{}, 8)} }

func (v *visitor) RemoteAddr() net.Addr        { return &net.TCPAddr{IP: net.ParseIP(v.ip)} }
func (v *visitor) LocalAddr() net.Addr         { return &net.TCPAddr{} }
func (v *visitor) Write(p []byte) (int, error) { return io.Discard.Write(p) }
func (v *visitor) Close() error                { v.closed <- struct{}{}; return nil }
func (v *visitor) gone() bool                  { return len(v.closed) > 0 }

func atDoor(t *testing.T, cfg Admission, test func(*testing.T, *door)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newDoor(t, Must(New(Config{})), cfg)) })
}

func TestNewcomerWaitsAtTheCap(t *testing.T) {
	atDoor(t, Admission{MaxConns: 1}, func(t *testing.T, d *door) {
		first, second := d.knock(from("192.0.2.1")), from("192.0.2.2")
		first.SetActive()
		d.knock(second)
		time.Sleep(time.Minute + recheck/2)
		Equal(t, "stats", d.Stats(), ListenerStats{Open: 1, Admitted: 1})
		Equal(t, "crowded", d.Crowded(), true)

		first.Close()
		first.Close()
		(<-d.admitted).SetActive()
		Equal(t, "stats", d.Stats(), ListenerStats{Open: 1, Admitted: 2})
		Equal(t, "crowded", d.Crowded(), false)
		d.knock(from("192.0.2.3")) // Closing the listener has to release it.
	})
}

func TestRefuseClosesANewcomerAtTheCap(t *testing.T) {
	atDoor(t, Admission{MaxConns: 1, Refuse: true}, func(t *testing.T, d *door) {
		d.knock(from("192.0.2.1"))
		late := from("192.0.2.2")
		d.knock(late)
		Equal(t, "closed", late.gone(), true)
		Equal(t, "stats", d.Stats(), ListenerStats{Open: 1, Admitted: 1, Refused: 1})
	})
}

func TestNewcomersDisplaceTheIdlestFirst(t *testing.T) {
	atDoor(t, Admission{MaxConns: 4}, func(t *testing.T, d *door) {
		working, spoke, mute, idle := from("::1"), from("::1"), from("::1"), from("::1")
		busy := d.knock(working)
		busy.SetActive()
		Must(d.knock(spoke).Write([]byte("hello")))
		start := time.Now()
		d.knock(idle).SetIdle(start.Add(time.Second))
		d.knock(mute)

		for _, next := range []struct {
			victim *visitor
			after  time.Duration
		}{{mute, 0}, {idle, time.Second}, {spoke, longSilence}} {
			d.knock(from("::1"))
			(<-d.admitted).SetActive()
			Equal(t, "displaced", next.victim.gone(), true)
			between(t, "the wait", time.Since(start)-next.after, 500*ms, 500*ms+recheck)
		}
		d.CloseIdle()
		Equal(t, "stats", d.Stats(), ListenerStats{Open: 4, Admitted: 7, Displaced: 3})
		busy.SetIdle(start)
		d.CloseIdle()
		Equal(t, "open", d.Stats().Open, 3)
	})
}

func TestCapForOneAddress(t *testing.T) {
	atDoor(t, Admission{MaxPerAddr: 1}, func(t *testing.T, d *door) {
		for _, step := range []struct {
			ip       string
			admitted bool
		}{
			{"192.0.2.1", true}, {"192.0.2.1", false}, {"::ffff:192.0.2.1", false}, {"192.0.2.2", true},
			{"2001:db8::1", true}, {"2001:db8::2", false}, {"2001:db8:0:1::1", true},
		} {
			Equal(t, step.ip, d.knock(from(step.ip)) != nil, step.admitted)
		}
		time.Sleep(time.Second)
		Equal(t, "in the place of its own idle one", d.knock(from("192.0.2.2")) != nil, true)
		Equal(t, "stats", d.Stats(), ListenerStats{Open: 4, Admitted: 5, Refused: 3, Displaced: 1})
		Equal(t, "addresses", len(d.open), 4)
	})
}

// admits returns how many of 400 newcomers are let in. They stay, so they add no history.
func (d *door) admits(ip string) (n int) {
	for range 400 {
		if d.knock(from(ip)) != nil {
			n++
		}
	}
	return n
}

func TestHistoryCountsOnlyUnderPressure(t *testing.T) {
	pressure := false
	atDoor(t, Admission{MaxConns: 10_000, Pressure: func() bool { return pressure }}, func(t *testing.T, d *door) {
		const waster, balancer = "192.0.2.1", "192.0.2.2"
		for range 3 {
			d.displace(d.knock(from(waster)))
			d.displace(d.knock(from(balancer)))
		}
		for range 1000 {
			d.knock(from(balancer)).Close()
		}
		Equal(t, "at ease", d.admits(waster), 400)

		pressure = true
		Equal(t, "a stranger", d.admits("192.0.2.3"), 400)
		between(t, "a load balancer", d.admits(balancer), 385, 400)
		between(t, "a waster", d.admits(waster), 45, 160)
		time.Sleep(3 * time.Hour)
		between(t, "a waster, later", d.admits(waster), 395, 400)
	})
}

func TestWeightByTimeOfDay(t *testing.T) {
	var hours [24]float64
	cfg := Admission{Pressure: func() bool { return true }}
	synctest.Test(t, func(t *testing.T) {
		hours[time.Now().Add(time.Hour).Hour()] = 1
		cfg.Weight = ByTimeOfDay(hours)
		d := newDoor(t, Must(New(Config{})), cfg)
		Equal(t, "now", d.admits("192.0.2.1"), 0)
		time.Sleep(time.Hour)
		Equal(t, "in an hour", d.admits("192.0.2.1"), 400)
		Equal(t, "shed", d.Stats().Shed, 400)
	})
}

func TestFullLinkIsPressure(t *testing.T) {
	simulate(t, Config{Rate: simRate}, func(s *sim) {
		d := newDoor(s.t, s.link, Admission{Weight: func(Newcomer) float64 { return 0 }})
		Equal(s.t, "admitted to an empty link", d.knock(from("192.0.2.1")) != nil, true)
		s.bulk()
		time.Sleep(time.Second)
		Equal(s.t, "admitted to a full link", d.knock(from("192.0.2.1")) != nil, false)
	})
}

func TestLedgerIsBoundedAndKeepsTheRecent(t *testing.T) {
	var l ledger
	regular, ip := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("10.0.0.0")
	for range 10 {
		l.record(regular, 0, true)
		for range remembered - 1 {
			ip = ip.Next()
			l.record(ip, 0, false)
		}
	}
	between(t, "young addresses", l.histories.Young(), 1, remembered)
	Equal(t, "history of the first", l.history(netip.MustParseAddr("10.0.0.1"), 0), history{})
	Equal(t, "history", l.history(regular, halfLife), history{wasted: 5, at: halfLife})
}
