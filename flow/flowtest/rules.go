package flowtest

import "slices"

// A Rule is one of the specification's, restated for Go.
type Rule struct {
	// Number is as in the specification, such as "3.9".
	Number string
	Text   string
	// Unchecked says why there is no test, and is empty if there is one.
	Unchecked string

	check func(*trial)
	// processorOnly marks a check that needs a way to make a subscriber cancel.
	processorOnly bool
}

// Rules returns the 43 rules, in order.
func Rules() []Rule { return slices.Clone(rules) }

const permission = "it is a permission: the checks accept a publisher that takes it and one that does not."

var rules = []Rule{
	{Number: "1.1", Text: "A publisher never sends more items than were requested.", check: sendsOnlyWhatIsRequested},
	{Number: "1.2", Text: "A publisher may end having sent fewer items than were requested.", check: endsAfter(3)},
	{Number: "1.3", Text: "Signals to a subscriber are serial.", check: signalsSerially},
	{Number: "1.4", Text: "A publisher that fails signals OnError.", check: signalsFailure},
	{Number: "1.5", Text: "A publisher that comes to its end signals OnComplete.", check: endsAfter(0, 1, long)},
	{Number: "1.6", Text: "After a terminal signal the subscription counts as cancelled.", check: afterTheEnd(requestWellAndBadly)},
	{Number: "1.7", Text: "No signal follows a terminal one.", check: afterTheEnd(func(p *probe) { p.Request(1) })},
	{Number: "1.8", Text: "Signals stop after Cancel.", check: stopsAfterCancel},
	{Number: "1.9", Text: "Subscribe signals OnSubscribe first, and panics only on a nil subscriber.", check: subscribesFirst},
	{Number: "1.10", Text: "Subscribe may be called many times, with different subscribers.", check: servesOrRefusesASecondSubscriber},
	{Number: "1.11", Text: "A publisher may have several subscribers, each with its own demand.", check: keepsDemandApart},

	{Number: "2.1", Text: "A subscriber requests items in order to get them.", check: requestsItems},
	{Number: "2.2", Text: "A subscriber should not hold up its publisher.", check: acceptsAStream},
	{Number: "2.3", Text: "OnComplete and OnError do not call the subscription.", check: leavesAnEndedSubscriptionAlone},
	{Number: "2.4", Text: "After a terminal signal a subscriber treats its subscription as cancelled.", check: leavesAnEndedSubscriptionAlone},
	{Number: "2.5", Text: "A subscriber that has a subscription cancels a second one.", check: cancelsASecondSubscription},
	{Number: "2.6", Text: "A subscriber cancels a subscription that it no longer needs.", check: cancelsWhatItNoLongerNeeds, processorOnly: true},
	{Number: "2.7", Text: "A subscriber's calls on its subscription are serial.", check: acceptsAStream},
	{Number: "2.8", Text: "A subscriber accepts requested items that arrive after Cancel.", check: acceptsItemsAfterCancel, processorOnly: true},
	{Number: "2.9", Text: "A subscriber accepts OnComplete whether or not it has requested.", check: endsWith(nil)},
	{Number: "2.10", Text: "A subscriber accepts OnError whether or not it has requested.", check: endsWith(errUpstream)},
	{Number: "2.11", Text: "A signal happens before the subscriber's processing of it (checked under -race).", check: acceptsAStream},
	{Number: "2.12", Text: "OnSubscribe is called at most once for a subscriber.",
		Unchecked: "it binds the subscriber's caller. Every check of a publisher watches for a second OnSubscribe."},
	{Number: "2.13", Text: "Signals return normally, and panic on a nil subscription or error. An item may be nil in Go.", check: panicsOnNil},

	{Number: "3.1", Text: "Only its own subscriber uses a subscription.",
		Unchecked: "Go cannot tell on whose behalf a call is made."},
	{Number: "3.2", Text: "Request may be called from OnSubscribe and OnNext.", check: allowsRequestInsideSignals},
	{Number: "3.3", Text: "Recursion between Request and OnNext is bounded.", check: allowsRequestInsideSignals},
	{Number: "3.4", Text: "Request returns promptly.", check: requestReturns},
	{Number: "3.5", Text: "Cancel returns promptly, is idempotent and is safe for concurrent use.", check: cancelReturnsDuringASignal},
	{Number: "3.6", Text: "After Cancel, Request does nothing.", check: afterCancel(requestWellAndBadly)},
	{Number: "3.7", Text: "After Cancel, Cancel does nothing.", check: afterCancel((*probe).Cancel)},
	{Number: "3.8", Text: "Requests add up.", check: addsUpDemand},
	{Number: "3.9", Text: "A request that is not positive draws OnError.", check: refusesBadRequests},
	{Number: "3.10", Text: "Request may call OnNext before it returns.", Unchecked: permission},
	{Number: "3.11", Text: "Request may call OnComplete or OnError before it returns.", Unchecked: permission},
	{Number: "3.12", Text: "Cancel makes the publisher stop signalling.", check: stopsAfterCancel},
	{Number: "3.13", Text: "Cancel makes the publisher let go of the subscriber.", check: forgetsTheSubscriber},
	{Number: "3.14", Text: "Cancel may shut down a publisher that has no other subscriber.", Unchecked: permission},
	{Number: "3.15", Text: "Cancel never panics.", check: cancelNeverPanics},
	{Number: "3.16", Text: "Request never panics.", check: requestNeverPanics},
	{Number: "3.17", Text: "Demand may add up to 2^63-1 and beyond.", check: saturatesDemand},

	{Number: "4.1", Text: "A processor obeys the rules for both a subscriber and a publisher.", check: joinsBothSides},
	{Number: "4.2", Text: "A processor that does not recover from an error passes it on at once.", check: passesErrorsOnAtOnce},
}
