package main

import (
	bin "encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/wire"
)

// wireFrame is written from docs/wire.md.
func wireFrame(kind byte, channel int, tail string, numbers ...uint64) []byte {
	var payload []byte
	for _, n := range numbers {
		payload = bin.AppendUvarint(payload, n)
	}
	header := bin.LittleEndian.AppendUint32([]byte{kind}, uint32(channel))
	return slices.Concat(bin.LittleEndian.AppendUint16(header, uint16(len(payload)+len(tail))), payload, []byte(tail))
}

// wireLoads are clients that each say something and never read, or that publish an event.
func wireLoads() map[string][]load {
	const hello, ping, open, publish, subscribe, request = 1, 3, 5, 6, 9, 10
	onChannels := func(n int, frames func(channel int) []byte) []byte {
		says := wireFrame(hello, 0, "", 1)
		for channel := range n {
			says = append(says, frames(channel+1)...)
		}
		return says
	}
	opening := func(c int) []byte { return wireFrame(open, c, "0123456789abcdefs") }
	claiming := func(size uint64) []byte {
		return onChannels(4, func(c int) []byte {
			return append(opening(c), wireFrame(publish, c, strings.Repeat("x", 8000), 0, size)...)
		})
	}
	subscribing := func(stream string) []byte {
		return onChannels(8, func(c int) []byte {
			return append(wireFrame(subscribe, c, stream, 0), wireFrame(request, c, "", 1<<40, 1<<40)...)
		})
	}
	saying := func(full, short int, says []byte) []load {
		text := string(says)
		return []load{{full, short, func(tr *trial) { tr.sayBriefly(tr.wireAddress, text) }}}
	}
	return map[string][]load{
		"wire-mute":           saying(5000, 100, nil),
		"wire-idle":           saying(5000, 100, claiming(65<<20)),
		"wire-huge":           saying(1000, 20, claiming(1<<62)),
		"wire-unfinished":     saying(1000, 20, claiming(100<<10)),
		"wire-producers":      saying(1000, 4, onChannels(500, opening)),
		"wire-pings":          saying(100, 1, onChannels(50_000, func(c int) []byte { return wireFrame(ping, c, "") })),
		"wire-deaf-to-small":  saying(500, 10, subscribing("small")),
		"wire-deaf-to-large":  saying(500, 10, subscribing("large")),
		"wire-large-together": {{200, 4, (*trial).publishLarge}},
	}
}

func padded(size int) string { return fmt.Sprintf(`{"pad":"%*s"}`, size, "") }

func (tr *trial) producer(stream string) *wire.Producer {
	client := Must(wire.NewClient(wire.ClientConfig{Address: tr.wireAddress, TLS: tr.trust}))
	tr.T.Cleanup(func() { client.Close() })
	return Must(client.Producer(stream, limit.Normal))
}

func (tr *trial) publishLarge() {
	Must(tr.producer("s").Publish(tr.ctx, weir.Message{Body: []byte(padded(1_000_000))}))
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.stored++
}

// goodProducer gives the subscribers something to be sent, and returns what publishes an event.
func (tr *trial) goodProducer() func() {
	for stream, events := range map[string]string{"small": strings.Repeat(padded(200), 10_000), "large": strings.Repeat(padded(200)+padded(1_000_000), 2)} {
		for range 4 {
			tr.post(tr.transport(false), stream, events)
		}
	}
	good := tr.producer("urgent")
	return func() { Must(good.Publish(tr.ctx, weir.Message{Body: []byte("{}")})) }
}

// sayBriefly gives up on a relay that does not take the connection or the bytes, as it need not.
func (tr *trial) sayBriefly(address, text string) {
	tr.say(address, "", text, time.Now().Add(3*time.Second))
}
