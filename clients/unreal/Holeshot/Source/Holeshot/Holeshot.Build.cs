using UnrealBuildTool;

public class Holeshot : ModuleRules
{
	public Holeshot(ReadOnlyTargetRules Target) : base(Target)
	{
		// The core includes the system's socket headers, which must not meet the engine's macros.
		PCHUsage = PCHUsageMode.NoPCHs;
		bUseUnity = false;

		PrivateDefinitions.Add("HOLESHOT_CORE_EXPORTS=1");
		PublicDependencyModuleNames.AddRange(new[] { "Core", "CoreUObject", "Engine" });
		PrivateDependencyModuleNames.AddRange(new[] { "ImageWrapper", "RenderCore", "RHI" });
		if (Target.Platform == UnrealTargetPlatform.Win64)
		{
			PublicSystemLibraries.Add("ws2_32.lib");
		}
	}
}
