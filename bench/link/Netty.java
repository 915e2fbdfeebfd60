import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.PooledByteBufAllocator;
import io.netty.channel.*;
import io.netty.channel.epoll.*;
import io.netty.handler.flush.FlushConsolidationHandler;
import io.netty.handler.traffic.GlobalTrafficShapingHandler;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** The Netty senders. Each prints its port, and serves until its input ends. See frame.go for the frames. */
public final class Netty {
  static final int HEADER = 17, SMALL = 64, CONTROL_KIND = 0, BULK_KIND = 1;
  // One event loop, as Weir has one sender for a connection, and no handing over between threads.
  static final EventLoopGroup LOOP = new MultiThreadIoEventLoopGroup(1, EpollIoHandler.newFactory());

  public static void main(String[] args) throws Exception {
    ServerBootstrap server = new ServerBootstrap().group(LOOP).channel(EpollServerSocketChannel.class)
        .childOption(ChannelOption.TCP_NODELAY, true);
    Consumer<ChannelPipeline> handlers = switch (args[0]) {
      case "mixed" -> mixed(server, Long.parseLong(args[2]), Long.parseLong(args[3]), Long.parseLong(args[4]),
          Integer.parseInt(args[5]));
      case "small" -> small(server, Integer.parseInt(args[2]), args[3].equals("pooled"));
      default -> throw new IllegalArgumentException(args[0]);
    };
    Channel listener = server.childHandler(new ChannelInitializer<>() {
      @Override protected void initChannel(Channel channel) { handlers.accept(channel.pipeline()); }
    }).bind(args[1], 0).sync().channel();
    System.out.println(((InetSocketAddress) listener.localAddress()).getPort());
    System.in.read();
    System.exit(0);
  }

  static ByteBuf frame(Channel channel, int size, int kind, int sequence) {
    return channel.alloc().directBuffer(size).writeInt(size).writeByte(kind).writeInt(sequence)
        .writeLong(System.nanoTime()).writeZero(size - HEADER);
  }

  /** Bulk while the channel is writable, and a control message to each channel in turn. */
  static Consumer<ChannelPipeline> mixed(ServerBootstrap server, long bytesPerSecond, long controlMicros, long checkMillis, int bulk) {
    // Everything that can queue in front of a control message is kept short.
    server.childOption(EpollChannelOption.TCP_NOTSENT_LOWAT, 16L << 10)
        .childOption(ChannelOption.WRITE_BUFFER_WATER_MARK, new WriteBufferWaterMark(bulk / 2, bulk));
    GlobalTrafficShapingHandler shaper = new GlobalTrafficShapingHandler(LOOP, bytesPerSecond, 0, checkMillis);
    shaper.setMaxWriteSize(bulk);
    List<Mixed> peers = new ArrayList<>();
    int[] turn = {0};
    LOOP.scheduleAtFixedRate(() -> {
      if (!peers.isEmpty()) peers.get(turn[0]++ % peers.size()).control();
    }, 0, controlMicros, TimeUnit.MICROSECONDS);
    return pipeline -> {
      Mixed peer = new Mixed(pipeline.channel(), bulk);
      peers.add(peer);
      pipeline.addLast(shaper, peer);
    };
  }

  /** Writes while the channel is writable, giving the event loop back between bursts. */
  abstract static class Source extends ChannelInboundHandlerAdapter {
    final Channel channel;
    boolean scheduled;

    Source(Channel channel) { this.channel = channel; }

    /** Writes a burst, and returns whether there is more. */
    abstract boolean burst();

    void resume() {
      if (scheduled || !channel.isWritable()) return;
      scheduled = true;
      channel.eventLoop().execute(() -> {
        boolean more = burst();
        scheduled = !more;
        resume();
      });
    }

    @Override public void channelActive(ChannelHandlerContext ctx) { resume(); }
    @Override public void channelWritabilityChanged(ChannelHandlerContext ctx) { resume(); }
    @Override public void exceptionCaught(ChannelHandlerContext ctx, Throwable cause) { ctx.close(); }
  }

  static final class Mixed extends Source {
    final int bulk;
    int controls, bulks;

    Mixed(Channel channel, int bulk) {
      super(channel);
      this.bulk = bulk;
    }

    void control() { channel.writeAndFlush(frame(channel, SMALL, CONTROL_KIND, controls++)); }

    @Override boolean burst() {
      if (channel.isWritable()) channel.writeAndFlush(frame(channel, bulk, BULK_KIND, bulks++));
      return true;
    }
  }

  /** So many small messages to each channel, each written and flushed by itself. */
  static Consumer<ChannelPipeline> small(ServerBootstrap server, int messages, boolean pooled) {
    if (pooled) server.childOption(ChannelOption.ALLOCATOR, PooledByteBufAllocator.DEFAULT);
    // Netty counts 96 bytes of overhead for each message, so this is room for a full gathering write.
    server.childOption(ChannelOption.WRITE_BUFFER_WATER_MARK, new WriteBufferWaterMark(256 << 10, 512 << 10));
    return pipeline -> pipeline.addLast(new FlushConsolidationHandler(1024, true), new Source(pipeline.channel()) {
      int sent;

      @Override boolean burst() {
        for (int i = 0; i < 1024 && sent < messages && channel.isWritable(); i++) {
          ByteBuf message = channel.alloc().directBuffer(SMALL).writeInt(SMALL).writeByte(BULK_KIND).writeInt(sent++);
          channel.writeAndFlush(message.writerIndex(SMALL), channel.voidPromise());
        }
        return sent < messages;
      }
    });
  }
}
