package demo

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestTheCountFindsALossThatRepeatsWouldHide(t *testing.T) {
	d := Must(serveDestination("warehouse", swift))
	defer d.Close()
	sink := Endpoint{T: t, Address: strings.TrimPrefix(d.url, "http://")}
	sink.Do(http.StatusOK, http.MethodPost, "/", `{"n":1} {"n":2} {"n":2} {"message":"not the flood's"} {"n":-1} {"n":4000000000}`)
	d.become(failing)
	sink.Do(http.StatusInternalServerError, http.MethodPost, "/", `{"n":0}`)

	var out strings.Builder
	err := audit(&out, 3, d)
	if err == nil || strings.Contains(out.String(), "Nothing was lost") {
		t.Fatalf("the loss went unseen:\n%s", &out)
	}
	Contains(t, err.Error(), "1 of the events never reached the warehouse")
	Contains(t, out.String(), "2 arrived, 1 missing, 1 repeated")
}
