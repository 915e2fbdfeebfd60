package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/deliver"
	. "github.com/weirflow/weir/internal/testenv"
)

// startPipe runs a pipe until stop is called, or the test ends.
func startPipe(t testing.TB, cfg PipeConfig) (_ *Pipe, stop func()) {
	pipe := Must(NewPipe(cfg))
	return pipe, Background(t, pipe.Run)
}

// drained returns all that a topic has committed. A record of its own marks the end.
func (s *stage) drained() (msgs []weir.Message) {
	s.t.Helper()
	s.fill(-1, 0, 0)
	for source := s.source(longSession); ; {
		next, _ := fetchExactly(s.t, source, 1)
		if msgs = append(msgs, next...); string(msgs[len(msgs)-1].Body) == "-1" {
			return msgs[:len(msgs)-1]
		}
	}
}

// checkOnceInOrder expects the numbers up to each from every one of so many partitions.
func checkOnceInOrder(t testing.TB, msgs []weir.Message, partitions, each int) {
	t.Helper()
	numbers := map[byte][]int{}
	for _, m := range msgs {
		numbers[m.Key[0]] = append(numbers[m.Key[0]], numberOf(m))
	}
	Equal(t, "partitions", len(numbers), partitions)
	for partition, got := range numbers {
		SameList(t, "partition "+string(partition), got, count(0, each))
	}
}

func TestPipesComeAndGoAndCopyOnce(t *testing.T) {
	from := newStage(t, 4)
	to, client, sent := stageOn(t, from.broker, 1), from.client(), 0
	cfg := PipeConfig{From: from.config(), To: to.topic}
	pipe, stop := startPipe(t, cfg)
	for range 2 {
		next, stopNext := startPipe(t, cfg)
		Eventually(t, "the next pipe is at work", func() bool {
			for partition := range int32(4) {
				from.send(client, numbered(partition, sent, sent+25)...)
			}
			sent += 25
			return next.Stats().Written > 0
		})
		stop()
		pipe, stop = next, stopNext
	}
	Eventually(t, "all is committed", func() bool {
		return from.commitOf(0).At+from.commitOf(1).At+from.commitOf(2).At+from.commitOf(3).At == int64(4*sent)
	})
	awaitLag(t, pipe.source, 0)
	checkOnceInOrder(t, to.drained(), 4, sent)
}

func TestPipeThatLostItsPartitionCommitsNothing(t *testing.T) {
	from := newStage(t, 1)
	to := stageOn(t, from.broker, 1)
	from.fill(0, 100, 0)
	stalled, resume := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() {
		close(stalled)
		<-resume
	})
	late, _ := startPipe(t, PipeConfig{From: from.config(), To: to.topic, Transform: func(_ context.Context, m weir.Message) ([]weir.Message, error) {
		stall()
		return []weir.Message{m}, nil
	}})
	<-stalled
	Equal(t, "SeekOffset", late.source.SeekOffset(t.Context(), 0, 0), nil)
	close(resume)
	Eventually(t, "it has gone round again", func() bool { return late.Stats().Read == 100 })
	awaitLag(t, late.source, 0)
	checkOnceInOrder(t, to.drained(), 1, 100)
}

func TestPipeTransformsAndBuries(t *testing.T) {
	from := newStage(t, 1)
	to, dead := stageOn(t, from.broker, 1), stageOn(t, from.broker, 1)
	from.fill(0, 8, 0)
	var failed atomic.Bool
	cfg := PipeConfig{From: from.config(), To: to.topic, Transform: func(_ context.Context, m weir.Message) ([]weir.Message, error) {
		switch numberOf(m) {
		case 1:
			return []weir.Message{m, m}, nil
		case 2, 7:
			return nil, nil
		case 3:
			if !failed.Swap(true) {
				return nil, errors.New("a passing failure")
			}
		case 4:
			return nil, weir.Reject(errors.New("unlucky"))
		case 5:
			return []weir.Message{m, {Body: make([]byte, 2<<20)}}, nil
		}
		return []weir.Message{m}, nil
	}}
	Contains(t, fmt.Sprint(Must(NewPipe(cfg)).Run(patiently(t))), "offset 4 of partition 0", "unlucky")

	cfg.DeadLetters = dead.topic
	pipe, _ := startPipe(t, cfg)
	Eventually(t, "all is read", func() bool { return from.commitOf(0).At == 8 })
	Equal(t, "dead", pipe.Stats().Dead, 2)
	written, letters := to.drained(), dead.drained()
	Equal(t, "written", numbersOf(written), []int{0, 1, 1, 3, 6})
	Equal(t, "two of one message share an ID", written[1].ID == written[2].ID, false)
	Equal(t, "letters", numbersOf(letters), []int{4, 5})
	Contains(t, deliver.Unpack(letters[1]).Error, "too large")
}
