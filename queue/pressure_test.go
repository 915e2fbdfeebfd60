package queue_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

func TestPressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, err := queue.New(queue.Config[int]{Capacity: 2, Watermarks: queue.Watermarks{High: 2}})
		wantErr(t, err, nil)
		wantErr(t, q.TryPut(1), nil)
		time.Sleep(time.Minute)
		wantErr(t, q.TryPut(2), nil) // It reaches the mark.
		wantErr(t, q.TryPut(3), queue.ErrFull)
		wantBlocked(t, start(func() error { return q.Put(t.Context(), 3) }))
		time.Sleep(time.Second)
		q.Close()
		time.Sleep(time.Minute)
		if got, want := q.Stats().Pressure, (weir.Pressure{Events: 3, Unwritable: time.Second}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
