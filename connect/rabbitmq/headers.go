package rabbitmq

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A message's properties and its route are headers of a [weir.Message]. A source
// sets those that the message has, and a sink turns them back.
const (
	HeaderRoutingKey      = "amqp-routing-key"
	HeaderExchange        = "amqp-exchange" // A sink ignores it.
	HeaderContentType     = "amqp-content-type"
	HeaderContentEncoding = "amqp-content-encoding"
	HeaderMessageID       = "amqp-message-id"
	HeaderCorrelationID   = "amqp-correlation-id"
	HeaderReplyTo         = "amqp-reply-to"
	HeaderType            = "amqp-type"
	HeaderAppID           = "amqp-app-id"
	HeaderUserID          = "amqp-user-id"    // A sink sends it only if it is its own user.
	HeaderExpiration      = "amqp-expiration" // In milliseconds.
	HeaderPriority        = "amqp-priority"
	HeaderTimestamp       = "amqp-timestamp" // In seconds since 1970.
)

const (
	propertyPrefix = "amqp-"
	// typePrefix and a header's name is the header that has its type, unless it is a string.
	typePrefix = "amqp-type-of-"
	// escapePrefix keeps a publisher's own header from passing for a property.
	escapePrefix = "amqp-header-"
)

// These travel in AMQP's headers, beside the stamp.
const (
	// keyHeader is [weir.Message.Key], where that is not the routing key.
	keyHeader = "weir-key"
	// routeHeader is the routing key of a message that is sent straight to a queue.
	routeHeader = "weir-routing-key"
	// returnsHeader is how often a quorum queue has had the message back.
	returnsHeader = "x-delivery-count"
	// streamHeader is on each message that is read from a stream.
	streamHeader = "x-stream-offset"
)

// A textProperty is a property that is a string, and its header.
type textProperty struct {
	header string
	get    func(*amqp.Delivery) string
	set    func(*amqp.Publishing, string)
}

var textProperties = [...]textProperty{
	{HeaderContentType, func(d *amqp.Delivery) string { return d.ContentType }, func(p *amqp.Publishing, s string) { p.ContentType = s }},
	{HeaderContentEncoding, func(d *amqp.Delivery) string { return d.ContentEncoding }, func(p *amqp.Publishing, s string) { p.ContentEncoding = s }},
	{HeaderMessageID, func(d *amqp.Delivery) string { return d.MessageId }, func(p *amqp.Publishing, s string) { p.MessageId = s }},
	{HeaderCorrelationID, func(d *amqp.Delivery) string { return d.CorrelationId }, func(p *amqp.Publishing, s string) { p.CorrelationId = s }},
	{HeaderReplyTo, func(d *amqp.Delivery) string { return d.ReplyTo }, func(p *amqp.Publishing, s string) { p.ReplyTo = s }},
	{HeaderType, func(d *amqp.Delivery) string { return d.Type }, func(p *amqp.Publishing, s string) { p.Type = s }},
	{HeaderAppID, func(d *amqp.Delivery) string { return d.AppId }, func(p *amqp.Publishing, s string) { p.AppId = s }},
	{HeaderUserID, func(d *amqp.Delivery) string { return d.UserId }, func(p *amqp.Publishing, s string) { p.UserId = s }},
	{HeaderExpiration, func(d *amqp.Delivery) string { return d.Expiration }, func(p *amqp.Publishing, s string) { p.Expiration = s }},
}

// ofThisDelivery reports whether a header differs between deliveries of one message.
func ofThisDelivery(name string) bool { return name == returnsHeader || name == "x-acquired-count" }

// ofDeadLettering reports whether a header is the broker's record of the queues
// that a message has died in. It drops one that is to enter any of them again.
func ofDeadLettering(name string) bool {
	return name == "x-death" || strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}
