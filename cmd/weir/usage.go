package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirflow/weir/internal/api"
)

// A usageError is a fault in the command line, found before anything was done.
type usageError struct{ error }

// A runError comes from a command's work, and not from parsing its line.
type runError struct{ error }

func (e runError) Unwrap() error { return e.error }

func action(run func(context.Context) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		if err := run(cmd.Context()); err != nil {
			return runError{err}
		}
		return nil
	}
}

// group makes a command whose only use is to name one of its members.
func group(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(members...)
	var choices []string
	for _, member := range members {
		choices = append(choices, member.Name())
	}
	cmd.SuggestionsMinimumDistance = 2
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("unknown command %q: did you mean %q?", args[0], near[0])
		}
		return fmt.Errorf("unknown command %q", args[0])
	}
	cmd.RunE = func(*cobra.Command, []string) error { return fmt.Errorf("expected one of %q", choices) }
	return cmd
}

// operands fills values from the arguments, which the command's Use names in the same order.
func operands(values ...interface{ Set(string) error }) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(values):
			return fmt.Errorf("expected %s", strings.Fields(cmd.Use)[1+len(args)])
		case len(args) > len(values):
			return fmt.Errorf("unexpected argument %q", args[len(values)])
		}
		for i, value := range values {
			if err := value.Set(args[i]); err != nil {
				return err
			}
		}
		return nil
	}
}

func require(cmd *cobra.Command, flags ...string) {
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, flag := range flags {
			if !cmd.Flags().Changed(flag) {
				return fmt.Errorf("--%s is required", flag)
			}
		}
		return nil
	}
}

// A name is that of a stream or a sink, and so is safe in a path.
type name string

func (n *name) String() string { return string(*n) }
func (*name) Type() string     { return "NAME" }

func (n *name) Set(text string) error {
	*n = name(text)
	return api.CheckName("stream or sink", text)
}

// A choice is a flag with a few values, of which the first is the default.
type choice struct {
	value   *string
	allowed []string
}

func oneOf(value *string, allowed ...string) choice {
	*value = allowed[0]
	return choice{value, allowed}
}

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c choice) Set(text string) error {
	*c.value = text
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("expected one of %q", c.allowed)
	}
	return nil
}
