package queue_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/queue"
)

func Example() {
	ctx := context.Background()
	q, err := queue.New(queue.Config[string]{
		Capacity: 1000,
		MaxBytes: 1 << 20,
		Size:     func(line string) int { return len(line) },
	})
	if err != nil {
		log.Fatal(err)
	}

	go func() {
		defer q.Close()
		for _, line := range []string{"one", "two", "three"} {
			if err := q.Put(ctx, line); err != nil {
				return
			}
		}
	}()

	for line, err := range q.All(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(line)
	}
	// Output:
	// one
	// two
	// three
}

func ExampleQueue_TakeBatch() {
	ctx := context.Background()
	q, err := queue.New(queue.Config[int]{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := q.PutBatch(ctx, []int{1, 2, 3, 4, 5}); err != nil {
		log.Fatal(err)
	}
	q.Close()

	var batch []int
	for {
		batch, err = q.TakeBatch(ctx, batch[:0], queue.BatchLimit{Count: 3, Linger: 10 * time.Millisecond})
		if errors.Is(err, weir.ErrClosed) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Println(batch)
	}
	// Output:
	// [1 2 3]
	// [4 5]
}

// A queue of one that drops the oldest always holds the latest value.
func ExampleOverflow() {
	q, err := queue.New(queue.Config[int]{
		Capacity: 1,
		Overflow: queue.DropOldest,
		OnDrop:   func(reading int) { fmt.Println("dropped", reading) },
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, reading := range []int{20, 21, 22} {
		if err := q.TryPut(reading); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(q.TryTake())
	// Output:
	// dropped 20
	// dropped 21
	// 22 <nil>
}

func ExampleQueue_Writable() {
	ctx := context.Background()
	q, err := queue.New(queue.Config[int]{Watermarks: queue.Watermarks{Low: 1, High: 3}})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := q.PutBatch(ctx, []int{1, 2, 3}); err != nil {
		log.Fatal(err)
	}
	go func() { _, _ = q.TakeBatch(ctx, nil, queue.BatchLimit{Count: 2}) }()

	for writable, changed := q.Writable(); !writable; writable, changed = q.Writable() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
	fmt.Println("resumed with", q.Stats().Len, "queued")
	// Output: resumed with 1 queued
}

func ExampleFair() {
	ctx := context.Background()
	const control, bulk = 0, 1
	f, err := queue.NewFair(queue.FairConfig[string]{
		Size: func(frame string) int { return len(frame) },
		Classes: []queue.Class{
			control: {Weight: 16, MaxBytes: 64 << 10},
			bulk:    {Weight: 1, MaxBytes: 1 << 20},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(f.Put(ctx, bulk, "chunk-1"), f.Put(ctx, bulk, "chunk-2"), f.Put(ctx, control, "ping")); err != nil {
		log.Fatal(err)
	}
	fmt.Println(f.TakeBatch(ctx, nil, queue.BatchLimit{}))
	// Output: [ping chunk-1 chunk-2] <nil>
}
