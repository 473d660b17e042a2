// Prints tyre pressures. Put it in place of a console project's Program.cs. Then run
// `dotnet add package RabbitMQ.Client`, which must give version 7 or later, and `dotnet run [URL]`.
using System.Text.Json.Nodes;
using RabbitMQ.Client;
using RabbitMQ.Client.Events;

var factory = new ConnectionFactory { Uri = new Uri(args.FirstOrDefault("amqp://guest:guest@127.0.0.1:5672")) };
await using var connection = await factory.CreateConnectionAsync();
await using var channel = await connection.CreateChannelAsync();
var queue = await channel.QueueDeclareAsync();
await channel.QueueBindAsync(queue.QueueName, "amq.topic", "car.tyre.*");

var consumer = new AsyncEventingBasicConsumer(channel);
consumer.ReceivedAsync += (_, delivery) =>
{
    var sample = JsonNode.Parse(delivery.Body.Span)!;
    return Console.Out.WriteLineAsync($"{delivery.RoutingKey} {sample["value"]} {sample["unit"]}");
};
await channel.BasicConsumeAsync(queue.QueueName, autoAck: true, consumer);
await Task.Delay(Timeout.Infinite);
