package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/kafka"
	. "github.com/weirflow/weir/internal/testenv"
)

func TestALossIsNotPassedUntilTheCachesAreReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := &sink{name: "cache", connector: weir.SinkFunc(func(context.Context, []weir.Message) error { return errors.New("redis is away") })}
		k.invalidator = &invalidator{stream: &stream{}, sink: k, keys: map[string][]string{"t": nil}, log: slog.New(slog.DiscardHandler)}
		_, met, err := new(sharedBuffer).passLoss(t.Context(), k, kafka.ErrPositionLost)
		Contains(t, fmt.Sprint(met, " ", err), "true the caches behind cache must be reset first")
	})
}
