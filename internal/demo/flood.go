package demo

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/internal/send"
)

// A tick has so many events: 2,000 a second, and 12,000 for two seconds in ten.
const (
	tick                    = 50 * time.Millisecond
	quietSize, burstSize    = 100, 600
	burstTicks, periodTicks = 40, 200
)

// flood sends numbered events as `weir send` would until over is closed, and returns
// how many it made. While the relay pushes back, it makes none.
func flood(ctx context.Context, url string, over <-chan struct{}) (int, error) {
	client, err := api.NewClient(url, "", nil)
	if err != nil {
		return 0, err
	}
	events, w := io.Pipe()
	made := make(chan int)
	go func() {
		count := produce(w, over)
		w.Close()
		made <- count
	}()
	sender := send.Sender{Client: client, Stream: stream, Wait: patience, Notify: func(string) {}}
	_, err = sender.Send(ctx, []send.Input{{Name: "the flood", Format: "json", Open: func() (io.ReadCloser, error) { return events, nil }}})
	events.Close()
	return <-made, err
}

func produce(w io.Writer, over <-chan struct{}) (count int) {
	var lines []byte
	for i, ticks := 0, time.Tick(tick); ; i++ {
		size := quietSize
		if i%periodTicks < burstTicks {
			size = burstSize
		}
		lines = lines[:0]
		for range size {
			lines = fmt.Appendf(lines, `{"n":%d,"customer":"c-%04d","item":"sku-%05d","cents":%d,"status":"placed"}`+"\n",
				count, count%1009, count*31%99991, 199+count*7%9800)
			count++
		}
		if _, err := w.Write(lines); err != nil {
			return count
		}
		select {
		case <-ticks:
		case <-over:
			return count
		}
	}
}
