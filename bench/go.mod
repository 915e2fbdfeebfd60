module github.com/weirflow/weir/bench

go 1.26.0

require github.com/weirflow/weir v0.0.0

replace github.com/weirflow/weir => ../
